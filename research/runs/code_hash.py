"""Hashes of the source that computes a run's numbers, without its comments and docstrings."""

import ast
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import xxhash

from research.base.paths import PACKAGE

# Imports of these modules and packages are not followed. They are hashed only where a run names
# them, because it is one that uses them.
_OPTIONAL = (
    *("training.convex", "training.minibatch", "training.train_step", "training.muon"),
    *("training.palette", "data.loader", "models.igpt", "pretrained"),
    *("experiments.pretrained_source", "experiments.warm_start"),
)
# These compute no number, or only what a run records anyway: its config, and the fingerprints of
# its decoded examples, labels and splits.
_UNHASHED = (
    *("base", "runs", "reports", "inference.predictor", "models.registry", "knn.classifier"),
    *("experiments.configs", "experiments.artifacts", "experiments.shared"),
    *("data.cache", "data.config", "data.dataset", "data.decoding", "data.manifest", "data.seen"),
    *("data.sources", "data.split", "data.labels"),
)
_HASHED_ALL_THE_SAME = ("base.algebra", "base.intervals", "runs.scores")


class _Source(NamedTuple):
    digest: str
    imports: tuple[str, ...]  # Dotted names within `research`. Some name functions, not modules.


def hash_code(roots: Iterable[str]) -> dict[str, str]:
    """A hash of each of these modules of `research`, and of each that they import, by its path."""
    pending = [name.removeprefix("research.") for name in roots]
    unused = [name for name in _OPTIONAL if not any(_is_within(root, [name]) for root in pending)]
    hashes: dict[str, str] = {}
    while pending:
        name = pending.pop()
        if _is_within(name, [*_UNHASHED, *unused]) and name not in _HASHED_ALL_THE_SAME:
            continue
        for path in (f"{name.replace('.', '/')}.py", f"{name.replace('.', '/')}/__init__.py"):
            if path not in hashes and (source := _read(path)):
                hashes[path] = source.digest
                pending += source.imports
    return dict(sorted(hashes.items()))


def is_current(hashes: Mapping[str, str], folder: str) -> bool:
    """Whether the hashed files within this folder of the package are still as they were."""
    inside = {path: digest for path, digest in hashes.items() if path.startswith(f"{folder}/")}
    now = {path: source.digest for path in inside if (source := _read(path))}
    return bool(inside) and now == inside


def hash_source(text: bytes) -> str:
    return _parse(text).digest


def imports_of(text: bytes) -> tuple[str, ...]:
    return _parse(text).imports


def _is_within(name: str, packages: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@functools.cache  # What counts is the code that this process loaded, whatever is edited later.
def _read(path: str) -> _Source | None:
    file = Path(PACKAGE, path)
    is_ours = ".." not in path and file.is_file()
    return _parse(file.read_bytes()) if is_ours else None


def _parse(text: bytes) -> _Source:
    tree, imports = ast.parse(text), list[str]()
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [node.module or "", *(f"{node.module}.{a.name}" for a in node.names)]
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_text(statement)]
    ours = (name.removeprefix("research.") for name in imports if name.startswith("research."))
    return _Source(xxhash.xxh3_64_hexdigest(ast.unparse(tree).encode()), tuple(ours))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but several times as fast, since it stays out of expressions."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _statements(child)


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
