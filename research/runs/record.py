"""config.json: what a run is, and whether two runs are the same one."""

import contextlib
import functools
import importlib.metadata
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import xxhash

import research
from research.base.config import Section, as_dict, as_flag_text
from research.base.errors import listing
from research.runs.code_hash import hash_code, hash_source

FORMAT_VERSION = 2
# The libraries whose distributions are not named as their modules are.
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "orbax": "orbax-checkpoint",
    "absl": "absl-py",
    "yaml": "pyyaml",
    "cv2": "opencv-python",
    "skimage": "scikit-image",
}
_ALWAYS_RECORDED = ("jax", "jaxlib", "flax", "optax", "numpy", "PIL", "tifffile", "imagecodecs")

Record = dict[str, Any]


def make_record(
    experiment: str,
    config: Section | Mapping[str, Any],
    data: Mapping[str, Any],
    code: Iterable[str],
    user_code: Mapping[str, bytes] = {},
    pretrained_hashes: Mapping[str, str] = {},
) -> Record:
    """`code` names the modules of `research` that compute the numbers, with those they import.

    `user_code` is the source of the user's files that take part, and `borrowed` has digests of a
    pretrained model that does.
    """
    return {
        "format_version": FORMAT_VERSION,
        "experiment": experiment,
        "config": as_dict(config) if isinstance(config, Section) else config,
        **data,
        "code": hash_code(code)
        | {f"code/{name}": hash_source(text) for name, text in user_code.items()}
        | dict(pretrained_hashes),
        "versions": versions(),
    }


def versions() -> dict[str, str]:
    """Of Python, and of each library that this process has imported or whose work it has cached."""
    imported = {name.partition(".")[0] for name in sys.modules.copy()} - sys.stdlib_module_names
    names = [*_ALWAYS_RECORDED, *sorted(name for name in imported if name[0] != "_")]
    found = {_DISTRIBUTIONS.get(name, name): _version(name) for name in names}
    ours = {"research": research.__version__, "python": platform.python_version()}
    return ours | {name: version for name, version in found.items() if version and name not in ours}


@functools.cache
def _version(module: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(_DISTRIBUTIONS.get(module, module))
    return None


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
    """The record of a resumed run. If a file or a library has changed, it lists both versions."""

    def merged(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
        return {k: v if before.get(k, v) == v else f"{before[k]}+{v}" for k, v in after.items()}

    if saved is None:
        return now
    before = saved.get("versions", {})
    new = {k: v for k, v in now["versions"].items() if not before.get(k, "").endswith(v)}
    return now | {
        "code": merged(saved["code"], now["code"]),
        "versions": before | merged(before, new),
    }


def resolved_config(record: Record) -> dict[str, str]:
    """Its keys as text, with the precision that `auto` came to."""
    keys = dict(flatten(record["config"]))
    return keys | {"precision": record["precision"]} if "precision" in record else keys


def differences(saved: Record, now: Record, any_code: bool = False) -> list[str]:
    """Why `now` is not the saved run. Data that has only moved is the same data."""
    if saved["experiment"] != now["experiment"]:
        return [f"it is a run of {saved['experiment']}"]
    before, after = resolved_config(saved), resolved_config(now)
    if "precision" not in saved and "precision" in before:  # Format 1 noted it only at the end.
        after["precision"] = now["config"]["precision"]
    found = [
        f"{key} was {before.get(key)}, now {after.get(key)}"
        for key in _changed(before, after)
        if key != "data.source"
    ]
    if not found and any(saved[key] != now[key] for key in ("fingerprint", "class_names")):
        splits = _changed(saved["fingerprint"], now["fingerprint"]) or ["class names"]
        found.append(f"the data changed ({listing(splits)})")
    if not found and saved.get("scored_on") != now.get("scored_on"):
        found.append("its validation examples changed")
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
