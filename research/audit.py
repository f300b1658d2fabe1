"""Shows what is in a data set and what is wrong with it: python -m research.audit SOURCE"""

from research.base import flags as cli
from research.base.errors import UserError
from research.base.log import printable
from research.experiments.configs import Audit
from research.runs.trust import trusting
from research.runs.workdir import Workdir


def main(argv: list[str]) -> None:
    values, config = cli.run_flags(), Audit()
    sources = cli.parse_overrides(values, argv, config)
    if values.help:
        print(__doc__, f"Flags:\n{cli.describe_flags(values)}", sep="\n\n")
        print(f"\nKeys:\n{cli.describe_keys(config)}")
        return
    if len(sources) + values["config.data.source"].present != 1:
        raise UserError("Give one source: a path, `sample` or `tfds:NAME`. See --help.")
    if sources:
        config.data.source = sources[0]

    from research.experiments.data_audit import (
        audit,  # Slow to import, and not needed to answer mistakes.
    )
    from research.reports.audit import summary

    with trusting(values.trust_code):
        folder = audit.run(config, Workdir("audit", values.workdir, values.fresh))
    print(printable(summary(folder)))


if __name__ == "__main__":
    cli.run_command(main)
