"""A checkpoint's files, from a folder or the Hugging Face Hub."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 that safetensors asks for.
import numpy as np
import safetensors

from research.base import log
from research.base.errors import UserError

Tensors = dict[str, np.ndarray]
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?", re.ASCII)
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


class Files(NamedTuple):
    name: str
    folder: Path  # For a hub model, its snapshot in the cache, which is named by its commit.
    repository: str | None = None

    def find(self, *names: str) -> Path | None:
        """The first of these files that is here, or else the first that the hub has."""
        for name in names:
            if (self.folder / name).is_file():
                return self.folder / name
        for name in names if self.repository else ():
            if path := _download(self.repository or "", self.folder.name, name):
                return path
        return None

    def read_json(self, name: str) -> dict[str, Any]:
        if (path := self.find(name)) is None:
            raise UserError(f"{self.name} has no {name}, which a checkpoint of its kind needs.")
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is cut short or damaged: {error}.") from None

    def read_weights(self) -> Tensors:
        if (path := self.find(_WEIGHTS, _INDEX)) is None:
            raise UserError(
                f"{self.name} has no {_WEIGHTS}. Weights in other formats, such as "
                "pytorch_model.bin, must be saved as safetensors first."
            )
        parts = (
            {*self.read_json(_INDEX)["weight_map"].values()} if path.name == _INDEX else {_WEIGHTS}
        )
        tensors: Tensors = {}
        for part in sorted(parts):
            tensors |= read_safetensors(self.find(part) or self.folder / part)[0]
        return tensors


def files_of(name: str, folder: Path) -> Files:
    """A hub model that was fetched before is used as it is, without asking the network."""
    if folder.is_dir():
        return Files(name, folder)
    if not (match := _HUB_NAME.fullmatch(name)) or name.endswith(".safetensors"):
        raise UserError(f"{name} is not a file, a folder, or a Hugging Face name like OWNER/MODEL.")
    from huggingface_hub import try_to_load_from_cache  # Slow to import.

    repository, revision = match["repository"], match["revision"]
    cached = try_to_load_from_cache(repository, "config.json", revision=revision)
    config = (
        Path(cached) if isinstance(cached, str) else _download(repository, revision, "config.json")
    )
    if config is None:
        raise UserError(
            f"{name} is no file or folder here, and the Hugging Face Hub has no such model that "
            "you may read. Check the name. A private or gated model needs HF_TOKEN."
        )
    return Files(name, config.parent, repository)


def read_safetensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """The tensors and the metadata."""
    try:
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Put a whole copy at {path.resolve()}."
        ) from None


def _download(repository: str, revision: str | None, name: str) -> Path | None:
    """None if the hub does not have the file, or will not say."""
    import huggingface_hub as hub

    with _hub_errors(repository):
        try:  # Unlike a download, this does not keep trying when there is no network.
            size = hub.get_hf_file_metadata(
                hub.hf_hub_url(repository, name, revision=revision)
            ).size
        except hub.errors.HfHubHTTPError as error:
            if error.response.status_code in (401, 403, 404):
                return None
            raise
        if name.endswith(".safetensors"):
            log.info(f"Downloading {name} of {repository}: {(size or 0) / 1e6:,.0f} MB.")
        return Path(hub.hf_hub_download(repository, name, revision=revision))


@contextlib.contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # They come from whichever HTTP client the library has.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(
            f"Could not fetch {repository} from the Hugging Face Hub: {reason}.\n"
            "Try again when it can be reached, or give a folder that holds the model."
        ) from None
