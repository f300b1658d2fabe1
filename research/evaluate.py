"""Scores a finished run on labelled data: python -m research.evaluate --workdir=RUN SOURCE"""

import json

from absl import flags

from research.base import flags as cli
from research.base.errors import UserError

_SPLITS = ("auto", "train", "validation", "test", "all")
_READER_KEYS = (
    "file_column",
    "label_column",
    "split_column",
    "group_column",
    "data_dir",
    "test_split",
    "test_limit",
)


def main(argv: list[str]) -> None:
    values = cli.finished_run_flags()
    flags.DEFINE_enum(
        "split",
        "auto",
        _SPLITS,
        "train, validation, test or all. By default the test split, or if the source has none, "
        "every example that the run did not learn from. A missing split is cut as the run cut it.",
        values,
    )
    flags.DEFINE_boolean("robustness", False, "Also score corrupted copies of the images.", values)
    for key in _READER_KEYS:
        flags.DEFINE_string(f"config.data.{key}", None, "", values)
    sources = cli.parse(values, argv)
    if values.help:
        print(__doc__, f"Flags:\n{cli.describe_flags(values)}", sep="\n\n")
        print(f"\nIt prints the scores as JSON. --config.data.KEY sets {', '.join(_READER_KEYS)}.")
        return
    if values.workdir is None or len(sources) != 1:
        raise UserError("Give --workdir=RUN and one source: a path, `sample` or `tfds:NAME`.")

    # These are slow to import, and not needed to answer mistakes.
    from research.inference.evaluation import evaluate
    from research.inference.loading import load

    keys = {key: values[f"config.data.{key}"] for key in _READER_KEYS}
    given = {key: flag.value for key, flag in keys.items() if flag.present}
    run = load(values.workdir, trust_code=values.trust_code)
    scores = evaluate(run, sources[0], values.split, given, values.robustness)
    print(json.dumps(scores, indent=2))


if __name__ == "__main__":
    cli.run_command(main)
