"""Runs the benchmarks, and writes their tables into the docs: python -m benchmarks.record [PATTERN]

A table lies between `<!-- COMMAND -->` and `<!-- end -->`. CIFAR and FASHION name the data.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
_TABLE = re.compile(r"<!-- (benchmarks\.[^>]*) -->\n.*?<!-- end -->", re.DOTALL)


def record(page: Path, pattern: str) -> None:
    commands = [own for own in _TABLE.findall(page.read_text("utf-8")) if re.search(pattern, own)]
    wanted = {name for command in commands for name in re.findall(r"\$(\w+)", command)}
    if unset := sorted(name for name in wanted if not os.environ.get(name)):
        sys.exit(f"Set {' and '.join(unset)}, as {page} describes.")
    if not commands:
        sys.exit(f"No benchmark in {page} matches {pattern!r}.")
    for command in commands:
        print(command, flush=True)
        table = _output_of(command).strip()
        new = f"<!-- {command} -->\n{table}\n<!-- end -->"
        text = _TABLE.sub(
            lambda old, c=command, new=new: new if old[1] == c else old[0], page.read_text("utf-8")
        )
        page.write_text(text, "utf-8")


def _output_of(command: str) -> str:
    """It is also shown as it comes."""
    words, lines = [sys.executable, "-m", *map(os.path.expandvars, command.split())], []
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(f"{command} failed, so its table is as it was.")
    return "".join(lines)


if __name__ == "__main__":
    record(PAGE, " ".join(sys.argv[1:]))
