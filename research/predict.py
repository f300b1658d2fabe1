"""Predicts for images: python -m research.predict --workdir=RUN IMAGE_OR_FOLDER..."""

import csv
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from absl import flags

from research.base import flags as cli
from research.base import log, remote
from research.base.errors import UserError
from research.base.paths import atomic_write
from research.base.progress import progress


def main(argv: list[str]) -> None:
    values = cli.finished_run_flags()
    flags.DEFINE_string(
        "pretrained", None, "Instead of a run: a Hugging Face name, a folder or a file.", values
    )
    flags.DEFINE_string(
        "embeddings", None, "Instead of predicting, write features to this .npz file.", values
    )
    paths = cli.parse(values, argv)
    if values.help:
        print(__doc__, f"Flags:\n{cli.describe_flags(values)}", sep="\n\n")
        print("\nIt prints CSV: file,prediction,probability. Folders are searched at any depth.")
        return
    if (values.workdir is None) == (values.pretrained is None) or not paths:
        raise UserError(
            "Give --workdir=RUN or --pretrained=NAME, and images or folders. See --help."
        )
    if values.workdir is not None and not remote.local(values.workdir).is_dir():
        raise UserError(
            f"{values.workdir} is not a run folder. For a hub model or a file, use --pretrained."
        )
    output = None if values.embeddings is None else cli.new_file(values.embeddings, ".npz")

    # These are slow to import, and not needed to answer mistakes.
    from research.inference.files import embed_files, find_images, predict_files
    from research.inference.loading import load

    files = find_images(paths)
    predictor = load(values.workdir, pretrained=values.pretrained, trust_code=values.trust_code)
    if output:
        done = _write_embeddings(
            _readable(files, embed_files(predictor, files)), len(files), output
        )
    else:
        done = _print_predictions(_readable(files, predict_files(predictor, files)))
    if done < len(files):
        raise UserError(
            f"{len(files) - done:,} of {len(files):,} files could not be read, and have no row."
        )


def _readable(files: list[str], answers: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for file, answer in zip(files, answers, strict=True):
        if isinstance(answer, UserError):
            log.warning(str(answer))
        else:
            yield file, answer


def _print_predictions(answers: Iterable[tuple[str, Any]]) -> int:
    from research.base.csv_text import escape_formula

    writer, count = csv.writer(sys.stdout, lineterminator="\n"), 0
    writer.writerow(("file", "prediction", "probability"))
    for file, answer in answers:
        writer.writerow(map(escape_formula, (file, *answer)))
        count += 1
    return count


def _write_embeddings(answers: Iterable[tuple[str, Any]], total: int, output: Path) -> int:
    import numpy as np

    files, features = [], []
    with progress("Finding features", total) as advance:
        for file, row in answers:
            files.append(file)
            features.append(row)
            advance(1)
    if files:
        with atomic_write(output) as handle:
            np.savez(handle, files=files, features=features)
        log.info(f"Wrote {output}: `files` and `features`, {len(files):,} x {len(features[0]):,}.")
    return len(files)


if __name__ == "__main__":
    cli.run_command(main)
