"""What the commands share: absl flags, `--config.KEY=VALUE` overrides, and short errors."""

import io
import os
import re
import sys
import textwrap
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from research.base import hosts, log, remote
from research.base.config import Section, as_flag_text, override, settings
from research.base.errors import Stopped, UserError, suggestion
from research.base.process import configure_process
from research.base.watcher import LOST


def run_command(command: Callable[[list[str]], None]) -> None:
    """Runs `command(sys.argv)`. Only a bug ends in a traceback."""
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        command(sys.argv)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Stopped as stop:
        log.info(str(stop))
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        log.info("Interrupted.")
        _exit(130)
    except Exception as error:
        if (message := _explained(error)) is None:
            if hosts.count() == 1:
                raise
            traceback.print_exc()
        else:
            log.error(f"error: {message}")
        _exit(1)


def _explained(error: Exception) -> str | None:
    text = str(error)
    if isinstance(error, UserError | OSError):
        return text
    if isinstance(error, MemoryError) or text.startswith("RESOURCE_EXHAUSTED"):
        reason = text.removeprefix("RESOURCE_EXHAUSTED: ").partition("\n")[0][:120].rstrip(".")
        return (
            f"{reason or 'Out of memory'}.\nTo need less memory: "
            "set model.remat or shard_parameters, raise accumulation if the model has no "
            "BatchNorm, or lower batch_size, data.image_size or data.memory_gb."
        )
    if hosts.count() > 1 and re.search("gloo|nccl|coordination service", text, re.IGNORECASE):
        first_line = text.partition("\n")[0][:300]
        return f"{first_line}\n{LOST}"
    return None


def _exit(status: int) -> None:
    """Among several hosts, an orderly exit would wait for others that may never come."""
    if hosts.count() == 1:
        sys.exit(status)
    remote.discard()
    time.sleep(1)  # Others that have the same error can then say so.
    os._exit(status)


def run_flags() -> flags.FlagValues:
    """The flags of a command that writes a run folder."""
    values = folder_flags("The run folder, also as gs://BUCKET/NAME. By default, one under runs/.")
    flags.DEFINE_boolean("fresh", False, "Start again beside an earlier run.", values)
    define_trust_code(values)
    return values


def define_trust_code(values: flags.FlagValues) -> None:
    doc = "Let a run from someone else execute the Python code that it stored."
    flags.DEFINE_boolean("trust_code", False, doc, values)


def finished_run_flags() -> flags.FlagValues:
    """The flags of a command that reads a run folder."""
    values = folder_flags("A finished run's folder.")
    define_trust_code(values)
    return values


def folder_flags(doc: str) -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", None, doc, values)
    flags.DEFINE_boolean("help", False, "Show this text.", values, short_name="h")
    return values


def new_file(name: str, suffix: str) -> Path:
    """Where a command is to write. It never takes the place of a file."""
    path = Path(name).expanduser()
    if path.suffix != suffix:
        raise UserError(f"The file to write must end in {suffix}, and {name} does not.")
    if path.exists() or not path.parent.is_dir():
        fault = "exists already" if path.exists() else "is in a folder that does not exist"
        raise UserError(f"{name} {fault}. Give another name.")
    return path


def parse(values: flags.FlagValues, argv: Sequence[str], known_only: bool = False) -> list[str]:
    """Fills `values`, and returns the arguments that are not flags."""
    try:
        return values(argv, known_only=known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        name = error.flagname
        # A right key in the wrong place, such as --k or --config.source, is the likeliest slip.
        same_leaf = [flag for flag in values if flag.split(".")[-1] == name.split(".")[-1]]
        hint = f"Did you mean {same_leaf[0]!r}?" if same_leaf else suggestion(name, values)
        raise UserError(f"Unknown flag --{name}. {hint}") from None
    except flags.Error as error:
        raise UserError(str(error)) from None


def parse_overrides(values: flags.FlagValues, argv: Sequence[str], config: Section) -> list[str]:
    """As `parse`, and applies each `--config.KEY=VALUE` to the config."""
    for setting in list(settings(config)):
        if setting.first:
            alone = flags.FlagValues()
            holder = flags.DEFINE_string(f"config.{setting.key}", None, setting.doc, alone)
            parse(alone, argv, known_only=True)
            if holder.value is not None:
                override(config, setting.key, holder.value)
    holders = {
        setting.key: flags.DEFINE_string(f"config.{setting.key}", None, setting.doc, values)
        for setting in settings(config)
    }
    arguments = parse(values, argv)
    given = {key: holder.value for key, holder in holders.items() if holder.value is not None}
    for key, value in given.items():
        override(config, key, value)
    now = {setting.key: setting.value for setting in settings(config)}
    for key, value in given.items():
        if now[key] is None and value not in ("None", ""):
            raise UserError(
                f"--config.{key} is undone by another flag, which clears that key. Give only one "
                "of them."
            )
    return arguments


def collect_overrides(
    values: flags.FlagValues, argv: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """As `parse`, and gives each `--config.KEY=VALUE` as it is, whatever the key."""
    named = (re.match(r"--config\.([^=]+)", word) for word in argv)
    keys = dict.fromkeys(match[1] for match in named if match)
    holders = {key: flags.DEFINE_string(f"config.{key}", None, "", values) for key in keys}
    arguments = parse(values, argv)
    return {
        key: holder.value for key, holder in holders.items() if holder.value is not None
    }, arguments


def parse_axes(texts: Sequence[str]) -> dict[str, list[str]]:
    """From `KEY=A,B`. A value that is itself a list goes in brackets: `KEY=[64,64],[128]`."""
    axes = {}
    for text in texts:
        key, _, rest = text.removeprefix("config.").partition("=")
        if key in axes:
            raise UserError(f"--sweep={key} is given twice. Put its values in one list.")
        axes[key] = [item.strip() for item in re.findall(r"(?:\[[^\]]*\]|\([^)]*\)|[^,])+", rest)]
        if not axes[key]:
            raise UserError(f"--sweep={text} has no values. Write it as --sweep=KEY=A,B,C.")
    return axes


def describe_flags(values: flags.FlagValues) -> str:
    names = sorted({values[name].name for name in values if "." not in name})
    return columns([(f"--{name}", values[name].help.partition(";\n")[0]) for name in names])


def describe_keys(config: Section) -> str:
    return columns([(f"--config.{s.key}={as_flag_text(s.value)}", s.doc) for s in settings(config)])


def columns(rows: Sequence[tuple[str, str]]) -> str:
    width = min(max(len(left) for left, _ in rows), 40)
    return "\n".join(
        textwrap.fill(
            text, 100, initial_indent=f"  {left:{width}}  ", subsequent_indent=" " * (width + 4)
        )
        for left, text in rows
    )
