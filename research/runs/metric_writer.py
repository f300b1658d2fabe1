"""A run's metrics as they come, in metrics.jsonl and for TensorBoard."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from research.base import process
from research.runs import metrics_file
from research.runs.folder import RunFolder, main_process_only

_IMPORTING = threading.Lock()


@functools.cache
def _tensorboardx() -> Any:
    """Where torch is installed, tensorboardX spends seconds importing it for a type hint."""
    hidden = process.is_configured() and "torch" not in sys.modules
    if hidden:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        import tensorboardX
    finally:
        if hidden:
            del sys.modules["torch"]
    return tensorboardX


class MetricWriter:
    def __init__(self, folder: RunFolder, class_names: Sequence[str]) -> None:
        self._folder, self._class_names = folder, class_names
        self._events: Any = None

    @main_process_only
    def restart(self, lines: Sequence[Mapping[str, Any]]) -> None:
        """Makes these the only lines, dropping what was logged after the last checkpoint."""
        metrics_file.write_metrics(self._folder, lines)
        self._open("")
        for line in lines:
            self._write_event(line)

    @main_process_only
    def add(self, line: Mapping[str, Any]) -> None:
        metrics_file.append_metrics(self._folder, line)
        self._write_event(line)

    @main_process_only
    def add_test(self, line: Mapping[str, Any]) -> None:
        """It may come long after the rest, and again if it was interrupted."""
        metrics_file.write_test_metrics(self._folder, line)
        self._open(".test")
        self._write_event(line)

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(OSError):  # Each event was flushed, or its error raised.
                self._events.close()
            self._events = None

    def _open(self, suffix: str) -> None:
        """Replaces the event files that end in `suffix`."""
        self.close()
        folder = self._folder.path.absolute() / "tensorboard"
        folder.mkdir(exist_ok=True)
        for old in folder.glob(f"events.out.tfevents.*{suffix}"):
            old.unlink()
        with _IMPORTING:
            writer = _tensorboardx().event_file_writer.EventsWriter
        # This writer has no thread of its own, so a full disk is an error and not a hang.
        self._events = writer(str(folder / "events"), suffix)

    def _write_event(self, line: Mapping[str, Any]) -> None:
        event = _tensorboardx().proto.event_pb2.Event(wall_time=time.time(), step=line["step"])
        for tag, value in self._scalars(line):
            if value is not None:
                event.summary.value.add(
                    tag=tag.encode(errors="replace").decode(), simple_value=value
                )
        self._events.write_event(event)
        self._events.flush()

    def _scalars(self, line: Mapping[str, Any]) -> Iterator[tuple[str, float | None]]:
        for key, value in line.items():
            if isinstance(value, list):
                for name, own in zip(self._class_names, value, strict=True):
                    yield f"{line['split']}_{key}/{name}", own
            elif key not in ("split", "step", "count", "correct"):
                yield f"{line['split']}/{key}", value
