"""faiss, scikit-learn and torch behind one interface, each on its fastest exact path."""

from collections.abc import Callable

import numpy as np

Search = Callable[[np.ndarray], object]


def _floats(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1).astype(np.float32, copy=False)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.vecdot(rows, rows))[:, None]


def faiss_flat(train: np.ndarray, k: int, metric: str) -> Search:
    import faiss

    kinds = {"l1": faiss.METRIC_L1, "l2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT}
    rows = _unit(_floats(train)) if metric == "cosine" else _floats(train)
    index = faiss.IndexFlat(rows.shape[1], kinds[metric])
    index.add(rows)
    return lambda queries: index.search(_floats(queries), k)


def scikit_learn(train: np.ndarray, k: int, metric: str) -> Search:
    from sklearn.neighbors import NearestNeighbors

    # The names `l2` and `cosine` take far slower paths than `euclidean` on unit vectors.
    name = "manhattan" if metric == "l1" else "euclidean"
    rows = _unit(_floats(train)) if metric == "cosine" else _floats(train)
    fitted = NearestNeighbors(n_neighbors=k, algorithm="brute", metric=name).fit(rows)
    return lambda queries: fitted.kneighbors(_floats(queries))


def torch_topk(train: np.ndarray, k: int, metric: str) -> Search:
    import torch

    rows = torch.from_numpy(_unit(_floats(train)) if metric == "cosine" else _floats(train))
    squares = torch.from_numpy(np.vecdot(rows.numpy(), rows.numpy()))

    def search(queries: np.ndarray) -> object:
        block = torch.from_numpy(_floats(queries))
        if metric == "l1":
            return torch.cdist(block, rows, p=1).topk(k, largest=False)
        # Faster than cdist, which works out the rows' norms again on every call.
        return torch.addmm(squares, block, rows.T, alpha=-2).topk(k, largest=False)

    return search


# By the module to import before the clock starts.
PEERS = {"faiss": faiss_flat, "sklearn.neighbors": scikit_learn, "torch": torch_topk}
