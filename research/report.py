"""Rebuilds a report, or compares runs: python -m research.report RUN_OR_STUDY..."""

import sys

from absl import flags

from research.base import flags as cli
from research.base import log, remote
from research.base.errors import UserError, check_choice
from research.base.log import printable
from research.runs.folder import RunFolder
from research.runs.scores import METRICS


def main(argv: list[str]) -> None:
    values = cli.folder_flags("Where a comparison of several goes. By default, under runs/.")
    flags.DEFINE_enum(
        "format",
        "text",
        ("text", "csv", "markdown", "latex"),
        "Of the table that is printed: text, csv, markdown or latex.",
        values,
    )
    flags.DEFINE_string("metric", None, f"What to compare: {', '.join(METRICS)}.", values)
    flags.DEFINE_string(
        "baseline", None, "The label of the variant to take differences from.", values
    )
    flags.DEFINE_boolean("any_code", False, "Pool runs that different code computed.", values)
    if "--final" in argv:
        raise UserError(
            "research.report does not test runs. Add --final to the study's own command."
        )
    folders = [RunFolder(remote.local(path)) for path in cli.parse(values, argv)]
    if values.help:
        print(__doc__, f"Flags:\n{cli.describe_flags(values)}", sep="\n\n")
        return
    if not folders:
        raise UserError("Give one or more run folders or study folders. See --help.")
    if values.metric is not None:
        check_choice("metric", values.metric, list(METRICS))

    from research.experiments import reporting  # Slow to import, and not needed to answer mistakes.

    choices = reporting.Choices(
        values.format, values.metric, values.baseline, values.any_code, values.workdir
    )
    text, page = reporting.report(folders, choices)
    sys.stdout.write(printable(text.replace("\r\n", "\n")))
    if page:
        log.info(f"Report: {page}")


if __name__ == "__main__":
    cli.run_command(main)
