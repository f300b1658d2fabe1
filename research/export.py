"""Writes a trained run as one file: python -m research.export --workdir=RUN FILE.safetensors"""

from research.base import flags as cli
from research.base import remote
from research.base.errors import UserError
from research.base.log import printable


def main(argv: list[str]) -> None:
    values = cli.finished_run_flags()
    files = cli.parse(values, argv)
    if values.help:
        print(__doc__, f"Flags:\n{cli.describe_flags(values)}", sep="\n\n")
        return
    if values.workdir is None or len(files) != 1:
        raise UserError("Give --workdir=RUN and one file to write. See --help.")
    file = cli.new_file(files[0], ".safetensors")

    # These are slow to import, and not needed to answer mistakes.
    from research.pretrained import export
    from research.pretrained.from_runs import read_run
    from research.runs.folder import RunFolder
    from research.runs.trust import trusting

    with trusting(values.trust_code):
        export(read_run(RunFolder(remote.local(values.workdir))), file)
    print(printable(f"Wrote {file}: {file.stat().st_size / 1e6:,.1f} MB."))


if __name__ == "__main__":
    cli.run_command(main)
