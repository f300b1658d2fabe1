"""config.json: what a run is, and whether two runs are the same one."""

import functools
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import xxhash

import research
from research.base.config import Section, as_dict, as_flag_text
from research.base.errors import listing
from research.base.paths import PACKAGE

FORMAT_VERSION = 1
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy", "pillow")

Record = dict[str, Any]


def make_record(
    experiment: str,
    config: Section | Mapping[str, Any],
    data: Mapping[str, Any],
    code: tuple[str, ...],
    own_code: Mapping[str, bytes] = {},
    borrowed: Mapping[str, str] = {},
) -> Record:
    """`code` names the modules and packages, within `research`, that compute the numbers.

    `own_code` is the source of the user's files that take part, and `borrowed` has digests of a
    pretrained model that does.
    """
    return {
        "format_version": FORMAT_VERSION,
        "experiment": experiment,
        "config": as_dict(config) if isinstance(config, Section) else config,
        **data,
        "code": hash_code(code)
        | {f"code/{name}": xxhash.xxh3_64_hexdigest(text) for name, text in own_code.items()}
        | dict(borrowed),
        "versions": {
            "research": research.__version__,
            "python": platform.python_version(),
            **_versions(),
        },
    }


@functools.cache
def _versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _PACKAGES}


@functools.cache  # What counts is the code that this process loaded, whatever is edited later.
def hash_code(names: tuple[str, ...]) -> dict[str, str]:
    sources = sorted(
        path
        for name in names
        for path in (*PACKAGE.glob(f"{name}/**/*.py"), *PACKAGE.glob(f"{name}.py"))
    )
    return {
        path.relative_to(PACKAGE).as_posix(): xxhash.xxh3_64_hexdigest(
            path.read_text("utf-8").encode()
        )
        for path in sources
    }


def is_stepped(record: Record) -> bool:
    """Whether it was trained by minibatches. k-NN and a solver have nothing random."""
    return record["config"].get("optimizer", {}).get("name", "lbfgs") != "lbfgs"


def digest_of(arrays: Any) -> str:
    """Of the values in a tree of arrays."""
    digest = xxhash.xxh3_128()
    for leaf in jax.tree.leaves(arrays):
        digest.update(np.ravel(leaf).view(np.uint8).data)
    return digest.hexdigest()


def continuing(saved: Record | None, now: Record) -> Record:
    """A run that two versions of a file took part in passes for a run of neither."""
    before = saved["code"] if saved else {}
    code = {k: v if before.get(k, v) == v else f"{before[k]}+{v}" for k, v in now["code"].items()}
    return now | {"code": code}


def differences(saved: Record, now: Record, any_code: bool = False) -> list[str]:
    """Why `now` is not the saved run. Data that has only moved is the same data."""
    if saved["experiment"] != now["experiment"]:
        return [f"it is a run of {saved['experiment']}"]
    before, after = (dict(flatten(record["config"])) for record in (saved, now))
    found = [
        f"{key} was {before.get(key)}, now {after.get(key)}"
        for key in _changed(before, after)
        if key != "data.source"
    ]
    if not found and any(saved[key] != now[key] for key in ("fingerprint", "class_names")):
        splits = _changed(saved["fingerprint"], now["fingerprint"]) or ["class names"]
        found.append(f"the data changed ({listing(splits)})")
    if not any_code and (files := _changed(saved["code"], now["code"])):
        found.append(f"the code changed ({listing(files, 3)})")
    return found


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, as_flag_text(value)
