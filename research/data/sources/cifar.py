"""CIFAR-10 and CIFAR-100 as downloaded: binary or python batches, unpacked or not."""

import io
import pickle
import re
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from research.base.errors import UserError, check_choice
from research.data.config import DataConfig
from research.data.manifest import TEST, TRAIN, Manifest

_PIXELS = 3 * 32 * 32
_BATCHES = {TRAIN: r"(data_batch_\d|train)(\.bin)?", TEST: r"(test_batch|test)(\.bin)?"}
_KNOWN = re.compile("|".join([*_BATCHES.values(), r"(batches\.)?meta(\.txt)?", r"\w+_names\.txt"]))


def recognises(names: Sequence[str]) -> bool:
    return any(re.fullmatch(_BATCHES[TRAIN], name) for name in names)


def read_folder(folder: Path, names: Sequence[str], config: DataConfig) -> Manifest:
    contents = {name: (folder / name).read_bytes() for name in names if _KNOWN.fullmatch(name)}
    return _read(contents, folder, config)


def read_archive(path: Path, config: DataConfig) -> Manifest:
    contents = {}
    try:
        with tarfile.open(path) as archive:  # Members are read, never written to disk.
            for member in archive:
                name = PurePosixPath(member.name).name
                if member.isfile() and _KNOWN.fullmatch(name):
                    contents[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, zlib.error):
        raise UserError(f"{path} is not a whole tar archive. Download it again.") from None
    if not recognises(list(contents)):
        raise UserError(f"{path} holds no CIFAR batches. Unpack it, and give the folder.")
    return _read(contents, path, config)


def _read(contents: Mapping[str, bytes], where: Path, config: DataConfig) -> Manifest:
    hundred = "train" in contents or "train.bin" in contents
    kinds = ("coarse_label", "fine_label") if hundred else ("label",)  # In a record's order.
    kind = config.label_column or kinds[-1]
    check_choice("data.label_column", kind, kinds)
    binary = any(name.endswith(".bin") for name in contents)

    inputs, numbers = {}, []
    for split, pattern in _BATCHES.items():
        names = sorted(
            n for n in contents if re.fullmatch(pattern, n) and n.endswith(".bin") == binary
        )
        batches = [_batch(contents[name], where / name, kinds, kind) for name in names]
        if split == TRAIN and not hundred and 0 < len(names) < 5 and config.split_rules > 1:
            raise UserError(
                f"{where} has {len(names)} of CIFAR-10's 5 training batches. Download it again. "
                "To train on a part of it, set data.train_limit."
            )
        if batches:
            planes = np.concatenate([pixels for pixels, _ in batches]).reshape(-1, 3, 32, 32)
            inputs[split] = planes.transpose(0, 2, 3, 1)
            numbers += [number for _, batch in batches for number in batch]

    class_names = _class_names(contents, where, kind) or [str(n) for n in range(max(numbers) + 1)]
    if not 0 <= min(numbers) <= max(numbers) < len(class_names):
        raise UserError(f"{where} has labels outside its {len(class_names)} class names.")
    return Manifest.of_arrays(inputs, [class_names[n] for n in numbers], class_order=class_names)


def _batch(
    content: bytes, path: Path, kinds: Sequence[str], kind: str
) -> tuple[np.ndarray, list[int]]:
    try:
        if path.suffix == ".bin":
            records = np.frombuffer(content, np.uint8).reshape(-1, len(kinds) + _PIXELS)
            pixels, numbers = records[:, len(kinds) :], records[:, kinds.index(kind)]
        else:
            batch = _unpickle(content, path)
            pixels, numbers = batch["data"], batch[f"{kind}s"]
        if (
            len(numbers) > 0
            and pixels.shape == (len(numbers), _PIXELS)
            and pixels.dtype == np.uint8
        ):
            return pixels, [int(number) for number in numbers]
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise UserError(f"{path} is not a whole CIFAR batch. Download it again.")


def _class_names(contents: Mapping[str, bytes], where: Path, kind: str) -> list[str]:
    for name in ("batches.meta.txt", f"{kind}_names.txt"):
        if name in contents:
            return [line.strip() for line in contents[name].decode().splitlines() if line.strip()]
    for name in ("batches.meta", "meta"):
        if name in contents:
            return [
                _text(n) for n in _unpickle(contents[name], where / name).get(f"{kind}_names", [])
            ]
    return []


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _Inert:
    """Stands in for whatever a pickle wants to call, and only remembers what it was given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = self.state = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataUnpickler(pickle.Unpickler):
    """Imports nothing and calls nothing that the pickle names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return lambda text, _: text.encode("latin-1")
        if module.split(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return type("Inert", (_Inert,), {})
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickle(content: bytes, path: Path) -> dict[str, Any]:
    try:
        loaded = _DataUnpickler(io.BytesIO(content), encoding="bytes").load()
        return {_text(k): _array(v) if isinstance(v, _Inert) else v for k, v in loaded.items()}
    except Exception as error:  # A damaged pickle can raise anything.
        raise UserError(f"{path} is not plain CIFAR data: {error}. Download it again.") from None


def _array(pickled: _Inert) -> np.ndarray:
    """Rebuilds an integer array from either of the two states that NumPy pickles."""
    if len(pickled.state) == 5 and isinstance(pickled.state[0], int):
        _, shape, dtype, fortran, buffer = pickled.state
    else:
        buffer, dtype, shape, order = pickled.state[:4]
        fortran = order == "F"
    if _text(dtype.arguments[0]) not in ("u1", "i4", "i8"):
        raise ValueError("it holds an array that is not of integers")
    values = np.frombuffer(buffer, _text(dtype.arguments[0]))
    return values.reshape(shape, order="F" if fortran else "C")
