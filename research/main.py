"""Runs an experiment: python -m research.main --config=NAME_OR_FILE [--config.KEY=VALUE ...]"""

import contextlib
import re
from typing import TYPE_CHECKING

from absl import flags

from research.base import flags as cli
from research.base import hosts, log
from research.base.config import UnknownKeyError, override
from research.base.errors import UserError
from research.base.log import printable
from research.experiments import catalog
from research.experiments.configs import AnyExperiment, Search, TrainExperiment
from research.experiments.study import SEED_KEYS, Study, members_of, partial_overrides
from research.runs.trust import trusting
from research.runs.user_code import Sources
from research.runs.workdir import Workdir

if TYPE_CHECKING:
    from research.reports.comparison import Comparison
    from research.runs.folder import RunFolder


def main(argv: list[str]) -> None:
    values = _define_flags()
    cli.parse(values, argv, known_only=True)
    with trusting(values.trust_code):
        _run(values, argv)


def _run(values: flags.FlagValues, argv: list[str]) -> None:
    if values.config is None:
        if values.help:
            _print_help(values, "Add --config=NAME to --help to see that config's keys.")
            return
        cli.parse(values, [word for word in argv if not word.startswith("--config.")])
        raise UserError("Give --config=NAME_OR_FILE, such as --config=knn. See --help.")

    path = catalog.find_config(values.config)
    config, sources = catalog.load_config(path)
    destination = Workdir(path.stem, values.workdir, values.fresh, any_code=values.any_code)
    if values.help:
        base = config.base if isinstance(config, Study) else config
        cli.parse_overrides(_define_flags(), argv, base)
        _print_help(values, f"Keys of {path.stem}:\n{cli.describe_keys(base)}")
    elif isinstance(config, Study) or values.sweep:
        if values.hosts or (hosts.wanted(None) and not values.shard):
            raise UserError("A sweep cannot use --hosts. Give each machine --shard=I/N instead.")
        _run_study(config, sources, destination, argv)
    elif isinstance(config, Search):
        _refuse_extra(cli.parse_overrides(values, argv, config))
        if values.shard or hosts.wanted(values.hosts):
            raise UserError("A search runs in one process, without --shard or --hosts.")
        config.check()
        _run_search(config, destination, values)
    else:
        _refuse_extra(cli.parse_overrides(values, argv, config))
        if values.final or values.shard:
            raise UserError("--final and --shard are for studies. Add --sweep, or leave them out.")
        if isinstance(config, TrainExperiment):
            config.check()
        if how := hosts.wanted(values.hosts):
            hosts.join(how, values.hosts_timeout)
        _run_one(config, sources, destination, values.dry_run)


def _run_one(config: AnyExperiment, sources: Sources, destination: Workdir, dry: bool) -> None:
    # These are slow to import, and not needed to answer mistakes.
    from research.experiments import jobs
    from research.reports.runs import summary

    done = jobs.dry_run(config) if dry else jobs.run(config, destination, sources)
    if hosts.is_main_process():
        print(printable(done if isinstance(done, str) else summary(done)))


def _run_search(config: Search, destination: Workdir, values: flags.FlagValues) -> None:
    from research.experiments.nas import search

    if values.dry_run:
        print(printable(search.dry_run(config)))
    else:
        _conclude(*search.run(config, destination, values.final))


def _run_study(
    config: AnyExperiment | Study, sources: Sources, destination: Workdir, argv: list[str]
) -> None:
    values = _define_flags()
    overrides, extra = cli.collect_overrides(values, argv)
    _refuse_extra(extra)
    axes, shard = cli.parse_axes(values.sweep or []), _parse_shard(values.shard)
    if values.fresh and values.shard:
        raise UserError(
            "--fresh cannot be used with --shard, because each shard would start its own folder. "
            "Give a new --workdir."
        )
    study = config if isinstance(config, Study) else Study(config)
    with log.quiet():
        members = members_of(study, overrides, axes)
        remarks = partial_overrides(members, overrides)
        for key, value in sorted(overrides.items(), key=lambda item: item[0] != "model.name"):
            with contextlib.suppress(UnknownKeyError):  # Only some variants may have it.
                override(study.base, key, value)
    if study is not config:
        swept = sorted(key.rpartition(".")[2] for key in axes if key not in SEED_KEYS) or ["seed"]
        destination = destination.named(f"{destination.name}-by-{'-'.join(swept)}")
    if all(member.seed is None for member in members) and len(axes.get("seed", ())) > 1:
        log.info("The seed changes nothing here, so each variant runs once. Try data.seed.")

    from research.experiments.sweeps import sweep

    request = sweep.SweepRequest(study, members, sources, values.final, shard, remarks)
    if values.dry_run:
        print(printable(sweep.dry_run(request)))
    else:
        _conclude(*sweep.run(request, destination))


def _conclude(folder: "RunFolder", comparison: "Comparison") -> None:
    from research.reports.tables import for_terminal

    print(printable(f"{for_terminal(comparison)}Report: {folder.report_path}"))
    if not comparison.winners and not any(variant.pending for variant in comparison.variants):
        which = "The chosen variant" if comparison.chosen else "Every variant"
        raise UserError(f"{which} has a run that diverged, so none is tested.")


def _define_flags() -> flags.FlagValues:
    values = cli.run_flags()
    flags.DEFINE_string("config", None, "A shipped config's name, or a config file.", values)
    flags.DEFINE_boolean("dry_run", False, "Check the data and the shapes, and stop.", values)
    flags.DEFINE_boolean("any_code", False, "Continue or reuse runs that other code began.", values)
    flags.DEFINE_multi_string(
        "sweep", None, "KEY=A,B,C adds an axis, and makes it a study.", values
    )
    flags.DEFINE_boolean("final", False, "Test all of a study's runs, not just the winner.", values)
    flags.DEFINE_string("shard", None, "I/N does one of N shares of a study.", values)
    flags.DEFINE_string(
        "hosts", None, "Run as one of several hosts: auto, or I/N@ADDRESS:PORT.", values
    )
    flags.DEFINE_integer(
        "hosts_timeout", 300, "Seconds to wait for the others to join.", 1, flag_values=values
    )
    return values


def _refuse_extra(arguments: list[str]) -> None:
    if arguments:
        raise UserError(
            f"Unexpected argument {arguments[0]!r}. Write lists without spaces, as 1,3,5."
        )


def _parse_shard(text: str | None) -> tuple[int, int]:
    """Shards 0 and N are the same one, so they may be numbered from 0 or from 1."""
    parts = re.fullmatch(r"(\d+)/([1-9]\d*)", "0/1" if text is None else text)
    if not parts or int(parts[1]) > int(parts[2]):
        raise UserError(f"--shard must be I/N, such as 1/4, with I at most N. It is {text!r}.")
    return int(parts[1]) % int(parts[2]), int(parts[2])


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
