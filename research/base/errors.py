"""The exceptions that end a command without a traceback, and help in wording them."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A mistake in what the user gave. The message names the cause and the cure."""


class BusyError(UserError):
    """Another process is writing a run."""


class Stopped(BaseException):
    """A signal was answered in good order."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or all of them when none is close."""
    known = list(known)
    folded = {option.casefold(): option for option in known}
    close = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 30)}."


def check_choice(what: str, value: object, known: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise UserError(f"Unknown {what} {value!r}. {suggestion(str(value), known)}")


def listing(names: Sequence[object], most: int = 5) -> str:
    """`a, b, c and 7 more`."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
