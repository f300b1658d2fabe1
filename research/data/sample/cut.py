"""Cuts the sample from Fashion-MNIST: python -m research.data.sample.cut IDX_FOLDER"""

import sys

import numpy as np

from research.data.config import DataConfig
from research.data.dataset import load_dataset
from research.data.sources import SAMPLE

CLASS_NAMES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def cut(folder: str) -> dict[str, np.ndarray]:
    """The first 400 training and 100 test images of each class, in their original order."""
    data = load_dataset(DataConfig(source=folder))
    arrays = {"class_names": np.array(CLASS_NAMES.split(","))}
    for name, split, count in (("train", data.train, 400), ("test", data.test, 100)):
        firsts = [np.flatnonzero(split.labels == label)[:count] for label in range(10)]
        kept = split.take(np.sort(np.concatenate(firsts)))
        arrays[f"x_{name}"], arrays[f"y_{name}"] = kept.load()[..., 0], kept.labels.astype(np.uint8)
    return arrays


if __name__ == "__main__":
    np.savez_compressed(SAMPLE, allow_pickle=False, **cut(sys.argv[1]))
