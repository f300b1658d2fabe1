"""The peers of `benchmarks.training`, each at the best settings found for it."""

import itertools

import numpy as np

from benchmarks.harness import median_seconds, timed
from research.data.config import DataConfig
from research.data.dataset import load_dataset


def scikit_learn_logistic(source: str) -> tuple[float, float, float]:
    """Seconds for the fit alone, the objective and the test accuracy."""
    from sklearn.linear_model import LogisticRegression

    data = load_dataset(DataConfig(source=source))
    x, test = (s.load().reshape(len(s), -1) / np.float32(255) for s in (data.train, data.test))
    seconds, model = timed(LogisticRegression(max_iter=10_000).fit, x, data.train.labels)
    own = model.predict_log_proba(x.astype(float))[np.arange(len(x)), data.train.labels]
    objective = -own.mean() + np.square(model.coef_).sum() / 2 / len(x)
    return seconds, float(objective), model.score(test, data.test.labels)


def torch_mlp_epoch(source: str, hidden: tuple[int, ...], batch: int) -> float:
    """With fused AdamW, and the images already normalised floats."""
    import torch

    train = load_dataset(DataConfig(source=source)).train
    x, y = torch.tensor(train.load()).flatten(1) / 255, torch.tensor(train.labels).long()
    widths = (x.shape[1], *hidden, 10)
    pairs = itertools.pairwise(widths)
    layers = [part for pair in pairs for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    torch.set_flush_denormal(True)  # Otherwise Adam's moments slow it down as they decay.

    def epoch() -> None:
        for rows in torch.randperm(len(x)).split(batch):
            loss = torch.nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return median_seconds(epoch)
