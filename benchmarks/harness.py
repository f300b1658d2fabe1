"""What the benchmarks share: fresh processes, and a table of ratios against their targets."""

import importlib
import importlib.metadata
import json
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from research.base.parallel import core_count

Work = Callable[[], int]  # It returns how many things it did.
_ROUNDS, _SECONDS = 3, 0.4
_prepared: list[Work] = []


def in_fresh_process[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """So that nothing is already compiled, and no other library's threads are spinning."""
    with _process() as pool:
        return pool.submit(function, *arguments).result()


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Contender:
    """A function that returns `Work`. It is given by name, so only its own process imports it."""

    def __init__(self, module: str, function: str, *arguments: Any) -> None:
        self._module, self._function, self._arguments = module, function, arguments

    def prepare(self) -> None:
        _prepared.append(
            getattr(importlib.import_module(self._module), self._function)(*self._arguments)
        )


def _rate() -> float:
    """The first calls are not timed: the last contender's threads spin on for a while."""
    for _ in range(2):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < _SECONDS:
            count += _prepared[0]()
    return count / (time.perf_counter() - start)


def race(cases: Sequence[dict[str, Contender]]) -> Iterator[dict[str, float]]:
    """Median rates. All compile at once. Then those of a case take turns, to share any drift."""
    pools = [{name: _process() for name in case} for case in cases]
    pairs = zip(cases, pools, strict=True)
    for ready in [own[name].submit(case[name].prepare) for case, own in pairs for name in case]:
        ready.result()
    for own in pools:
        rounds = [{n: p.submit(_rate).result() for n, p in own.items()} for _ in range(_ROUNDS)]
        for pool in own.values():
            pool.shutdown()
        yield {name: statistics.median(each[name] for each in rounds) for name in own}


def timed[Result](function: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def median_seconds(work: Callable[[], Any], budget: float = 8.0) -> float:
    """After one call to warm up, of at least three calls."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(timed(work)[0])
    return statistics.median(times)


class Ran(NamedTuple):
    seconds: float
    megabytes: float  # At its peak.


def run_module(
    folder: str, module: str, *arguments: str, cwd: str | None = None, status: int = 0
) -> Ran:
    """A command of `research`, with its cache in `folder`. It must end with this status."""
    command = [sys.executable, "-m", f"research.{module}", *arguments]
    start, environment = time.perf_counter(), os.environ | {"RESEARCH_CACHE": folder}
    with open(f"{folder}/log", "w") as log:
        process = subprocess.Popen(command, cwd=cwd, env=environment, stdout=log, stderr=log)
        _, ended, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        raise RuntimeError(f"{command}: {Path(folder, 'log').read_text()}")
    return Ran(time.perf_counter() - start, usage.ru_maxrss / 1024)


def run_main(folder: str, *arguments: str) -> Ran:
    """With the run in `folder` too."""
    return run_module(folder, "main", *arguments, f"--workdir={folder}/run")


def saved(folder: str, name: str = "result") -> dict[str, Any]:
    """A JSON file of the run that `run_main` made."""
    return json.loads(Path(folder, "run", f"{name}.json").read_text())


def run_parts(parts: Sequence[Callable[[str], None]], wanted: Sequence[str], source: str) -> None:
    by_name = {part.__name__: part for part in parts}
    for name in wanted:
        by_name[name](source)
        print()


def print_header(packages: Sequence[str], columns: Sequence[str]) -> None:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(
        f"{core_count()} cores of {_processor()}; Python {platform.python_version()}, {versions}.\n"
    )
    print_row(*columns)
    print_row(*["---"] * len(columns))


def _processor() -> str:
    about = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", about)
    features = [
        own for own in ("AVX2", "AVX512F", "AVX512VNNI", "AVX512BF16") if __cpu_features__.get(own)
    ]
    return f"{name[1] if name else platform.machine()} ({', '.join(features)})"


def print_row(*cells: str | float) -> None:
    texts = (_three_digits(cell) if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def _three_digits(value: float) -> str:
    return str(float(f"{value:.3g}")).removesuffix(".0")


def verdict(ratio: float, target: float | None) -> tuple[str, str]:
    goal = "" if target is None else f"{target:g}x" + (", missed" if ratio < target else "")
    return f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x", goal
