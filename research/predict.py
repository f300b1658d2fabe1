"""Predicts with a finished run: python -m research.predict --workdir=RUN IMAGE_OR_FOLDER..."""

import csv
import sys

from research.base import flags as cli
from research.base.errors import UserError
from research.base.progress import say


def main(argv: list[str]) -> None:
    values = cli.finished_run_flags()
    paths = cli.parse(values, argv)
    if values.help:
        print(__doc__, f"Flags:\n{cli.describe_flags(values)}", sep="\n\n")
        print("\nIt prints CSV: file,prediction,probability. Folders are searched at any depth.")
        return
    if values.workdir is None or not paths:
        raise UserError("Give --workdir=RUN and one or more images or folders. See --help.")

    # These are slow to import, and not needed to answer mistakes.
    from research.inference.files import find_images, predict_files
    from research.inference.loading import load
    from research.runs.folder import inert

    files = find_images(paths)
    answers, unreadable = predict_files(load(values.workdir), files), 0
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("file", "prediction", "probability"))
    for file, answer in zip(files, answers, strict=True):
        if isinstance(answer, UserError):
            unreadable += 1
            say(str(answer))
        else:
            writer.writerow(map(inert, (file, *answer)))
    if unreadable:
        raise UserError(
            f"{unreadable:,} of {len(files):,} files could not be read, and have no row."
        )


if __name__ == "__main__":
    cli.run_command(main)
