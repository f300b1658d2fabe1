"""Finding the images that a table names: by path, by bare name, or by id."""

import collections
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from research.base.errors import UserError, listing
from research.data import labels
from research.data.manifest import split_named
from research.data.sources import files


class Finder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def find_all(self, cells: Sequence[str], splits: Sequence[str]) -> list[str | None]:
        """The path that each cell means, or None. `splits` say in which folders to expect them."""
        found = [self._matches(cell.replace("\\", "/")) for cell in cells]
        # Where train/ and test/ both have a 1.jpg, a 3.jpg in the other folder is another image.
        if any(len({*map(_folder_split, matches)}) > 1 for matches in found if len(matches) > 1):
            found = [
                [match for match in matches if _folder_split(match) in (split, None)]
                for matches, split in zip(found, splits, strict=True)
            ]
        for cell, matches in zip(cells, found, strict=True):
            if len(matches) > 1:
                raise UserError(
                    f"In {self.root}, {cell!r} could be {listing(matches)}. Give its path in the "
                    "table."
                )
        return [matches[0] if matches else None for matches in found]

    def _matches(self, cell: str) -> list[str]:
        if os.path.isfile(os.path.join(self.root, cell)):
            return [os.path.normpath(cell)]
        whole, *ends = _tails(os.path.normpath(cell))
        if matches := self._index.get(whole) or self._index.get(_as_id(whole)):
            return matches
        # A path from another machine must end in the whole of the path here.
        return next((m for end in ends if (m := self._index.get(f"./{end}"))), [])

    @functools.cached_property
    def _index(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for path in filter(files.is_image, files.walk(self.root)):
            tails = _tails(f"./{path}")
            stems = [os.path.splitext(tail)[0] for tail in tails]
            for key in {*tails, *stems, _as_id(stems[-1])}:
                index[key].append(path)
        return dict(index)


def _folder_split(path: str) -> str | None:
    return split_named(os.path.dirname(path))


def _tails(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`, without letter case."""
    parts = labels.clean(path).casefold().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _as_id(name: str) -> str:
    """Spreadsheets rewrite the id 007 as 7 or 7.0. The slash keeps this key apart from names."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", name)
    return f"/{number[1]}" if number else name
