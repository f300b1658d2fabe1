"""Cuts the sample from Fashion-MNIST: python -m research.data.sample.cut IDX_FOLDER"""

import sys

import numpy as np

from research.data.config import DataConfig
from research.data.dataset import load_dataset
from research.data.sources import POINTS, SAMPLE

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


def points() -> dict[str, np.ndarray]:
    """Three overlapping clouds. One training point of the first lies in the middle of the last."""
    rng, labels = np.random.default_rng(0), np.arange(450) % 3
    centres = np.array([[-1.7, 1.0], [1.7, 1.0], [0.0, -1.9]])
    places = (centres[labels] + rng.normal(0, 0.95, (len(labels), 2))).round(3)
    places[0] = centres[2] + [0.3, -0.7]
    training = {"x_train": places[:150], "y_train": labels[:150]}
    return training | {
        "x_test": places[150:],
        "y_test": labels[150:],
        "class_names": np.array([*"ABC"]),
    }


if __name__ == "__main__":
    np.savez_compressed(SAMPLE, allow_pickle=False, **cut(sys.argv[1]))
    np.savez_compressed(POINTS, allow_pickle=False, **points())
