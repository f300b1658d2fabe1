"""Predictions and features for image files, a batch at a time."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from research.base.errors import UserError
from research.base.parallel import thread_map
from research.data.preprocessor import Preprocessor
from research.data.sources import files
from research.inference.predictor import Predictor, as_columns

# A class and its probability, or a number and nothing; or why the file has no answer.
Answer = tuple[str | float, str | float] | UserError


def find_images(paths: Sequence[str]) -> list[str]:
    """Files as they are given, and the images at any depth of a folder, in order of name."""
    found = []
    for path in map(os.path.expanduser, paths):
        if not os.path.exists(path):
            raise UserError(f"{path} does not exist.")
        if not os.path.isdir(path):
            found.append(path)
        elif inside := list(filter(files.is_image, files.walk(Path(path)))):
            found += [os.path.join(path, name) for name in inside]
        else:
            raise UserError(f"{path} holds no images.")
    return found


def predict_files(predictor: Predictor, paths: Sequence[str]) -> Iterator[Answer]:
    predictor.check_predicts()

    def answers(images: np.ndarray) -> Iterable[Answer]:
        return zip(
            *as_columns(predictor.class_names, *predictor.predict_batches([images])), strict=True
        )

    return _for_each(predictor.preprocessor, paths, answers)


def embed_files(predictor: Predictor, paths: Sequence[str]) -> Iterator[np.ndarray | UserError]:
    return _for_each(predictor.preprocessor, paths, lambda images: predictor.embed([images]))


def _for_each[Result](
    preprocessor: Preprocessor, paths: Sequence[str], work: Callable[[np.ndarray], Iterable[Result]]
) -> Iterator[Result | UserError]:
    preprocessor.check_takes_files()

    def read(path: str) -> np.ndarray | UserError:
        try:
            return preprocessor.one_image(path)
        except UserError as error:
            return error

    def results(batch: Sequence[str]) -> list[Result | UserError]:
        shares = np.array_split(np.array(batch, object), 16)
        images = list(itertools.chain(*thread_map(lambda share: list(map(read, share)), shares)))
        readable = [image for image in images if isinstance(image, np.ndarray)]
        found = iter(work(np.stack(readable)) if readable else ())
        return [image if isinstance(image, UserError) else next(found) for image in images]

    batches = (
        paths[start : start + preprocessor.at_once]
        for start in range(0, len(paths), preprocessor.at_once)
    )
    return itertools.chain.from_iterable(map(results, batches))
