"""Runs an experiment: python -m research.main --config=NAME_OR_FILE [--config.KEY=VALUE ...]"""

from absl import flags

from research.base import flags as cli
from research.base.errors import UserError
from research.base.progress import printable
from research.experiments import catalog
from research.experiments.configs import KNNExperiment
from research.runs.claim import Destination


def main(argv: list[str]) -> None:
    values = cli.run_flags()
    flags.DEFINE_string("config", None, "A shipped config's name, or a config file.", values)
    flags.DEFINE_boolean("dry_run", False, "Check the data and the shapes, and stop.", values)
    cli.parse(values, argv, known_only=True)
    if values.config is None:
        if values.help:
            _print_help(values, "Add --config=NAME to --help to see that config's keys.")
            return
        cli.parse(values, [word for word in argv if not word.startswith("--config.")])
        raise UserError("Give --config=NAME_OR_FILE, such as --config=knn. See --help.")

    path = catalog.find_config(values.config)
    config, sources = catalog.load_config(path)
    if extra := cli.parse_overrides(values, argv, config):
        raise UserError(f"Unexpected argument {extra[0]!r}. Write lists without spaces, as 1,3,5.")
    if values.help:
        _print_help(values, f"Keys of {path.stem}:\n{cli.describe_keys(config)}")
        return

    # The experiments are slow to import, and not needed to answer mistakes.
    destination = Destination(path.stem, values.workdir, values.fresh)
    if isinstance(config, KNNExperiment):
        from research.experiments import knn
        from research.reports.knn import summary

        text = knn.dry_run(config) if values.dry_run else summary(knn.run(config, destination))
    else:
        config.check()
        from research.experiments import train
        from research.reports import training

        if values.dry_run:
            text = train.dry_run(config)
        else:
            text = training.summary(train.run(config, destination, sources))
    print(printable(text))


def _print_help(values: flags.FlagValues, ending: str) -> None:
    configs = [(name, catalog.summary(path)) for name, path in catalog.shipped_configs().items()]
    parts = (
        __doc__,
        f"Flags:\n{cli.describe_flags(values)}",
        f"Shipped configs:\n{cli.columns(configs)}",
    )
    print(*parts, ending, sep="\n\n")


if __name__ == "__main__":
    cli.run_command(main)
