"""Predictions for image files, a batch at a time."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from research.base.errors import UserError
from research.base.parallel import thread_map
from research.data.sources import files
from research.inference.inputs import check_takes_files, images_at_once, one_image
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
    check_takes_files(predictor.shape, predictor.dtype)
    size = images_at_once(predictor.shape)
    batches = (paths[start : start + size] for start in range(0, len(paths), size))
    return (answer for batch in batches for answer in _predict_batch(predictor, batch))


def _predict_batch(predictor: Predictor, paths: Sequence[str]) -> list[Answer]:
    def read(path: str) -> np.ndarray | UserError:
        try:
            return one_image(path, predictor.shape, predictor.dtype)
        except UserError as error:
            return error

    parts = thread_map(
        lambda part: list(map(read, part)), np.array_split(np.array(paths, object), 16)
    )
    images = [image for part in parts for image in part]
    readable = [image for image in images if isinstance(image, np.ndarray)]
    answers: Iterator[Answer] = iter(())
    if readable:
        decisions = predictor.decide([np.stack(readable)])
        answers = zip(*as_columns(predictor.class_names, *decisions), strict=True)
    return [image if isinstance(image, UserError) else next(answers) for image in images]
