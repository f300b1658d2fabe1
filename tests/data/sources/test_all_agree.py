import pickle
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from research.data.config import DataConfig
from research.experiments import jobs
from research.experiments.configs import KNNExperiment
from research.runs.workdir import Workdir
from tests.helpers import read_csv, true_predictions, write_idx, write_image


def test_the_same_images_through_every_source_give_the_same_predictions(sample):
    parts = {}
    for name, split, count in (("train", sample.train, 150), ("test", sample.test, 40)):
        chosen = split.take(np.argsort(split.labels[:count], kind="stable"))
        parts[name] = (
            np.pad(chosen.load()[..., 0], ((0, 0), (2, 2), (2, 2))),
            chosen.labels.astype("u1"),
        )

    for folder in ("idx", "binary", "python"):
        Path(folder).mkdir()
    lines, examples = ["file,label,split"], {"train": [], "test": []}
    for name, (x, y) in parts.items():
        write_idx(f"idx/{name}-images-idx3-ubyte.gz", x)
        write_idx(f"idx/{name}-labels-idx1-ubyte.gz", y)
        batches = ["test_batch"] if name == "test" else [f"data_batch_{n}" for n in range(1, 6)]
        for batch, rows in zip(batches, np.array_split(range(len(x)), len(batches)), strict=True):
            planes = np.tile(x[rows].reshape(len(rows), -1), 3)
            Path(f"binary/{batch}.bin").write_bytes(np.column_stack([y[rows], planes]).tobytes())
            pickled = pickle.dumps({b"data": planes, b"labels": y[rows].tolist()})
            Path(f"python/{batch}").write_bytes(pickled)
        for row, label in enumerate(y):
            path = write_image(f"folders/{name}/{label}/{row:03}.png", x[row])
            lines.append(f"{path},{label},{name}")
            examples[name].append((row, {"image": str(path), "label": int(label)}))
    Path("table.csv").write_text("\n".join(lines))
    np.savez(
        "arrays.npz", **{f"{a}_{n}": v for n in parts for a, v in zip("xy", parts[n], strict=True)}
    )

    class Agree(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(num_classes=10),
            }
            features = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, _):
            return {name: self._generate_examples(name) for name in parts}

        def _generate_examples(self, name):
            yield from examples[name]

    Agree(data_dir="tfds").download_and_prepare(file_format="array_record")

    expected = true_predictions(*parts["train"], parts["test"][0], 3, "l2").astype(str).tolist()
    for source in ("idx", "binary", "python", "folders", "table.csv", "arrays.npz", "tfds:agree"):
        data = DataConfig(source=source, data_dir="tfds" if ":" in source else None)
        folder = jobs.run(KNNExperiment(data=data, k=3), Workdir("knn"))
        assert [row["prediction"] for row in read_csv(folder.path / "predictions.csv")] == expected
