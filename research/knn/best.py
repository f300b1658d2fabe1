"""The k nearest rows so far, for a block of queries. The rule for ties lives here."""

import numpy as np


class Best:
    """`keys` and `rows` are (queries, k), ordered by key and then by row number."""

    def __init__(self, queries: int, k: int) -> None:
        self.keys = np.full((queries, k), np.inf)
        self.rows = np.zeros((queries, k), np.int64)

    def replace(self, queries: np.ndarray | slice, other: "Best") -> None:
        self.keys[queries], self.rows[queries] = other.keys, other.rows

    def merge(self, other: "Best", first_row: int) -> None:
        """Takes in the best among other rows, which it numbers from 0."""
        query, place = np.nonzero(np.isfinite(other.keys))
        self.offer(query, first_row + other.rows[query, place], other.keys[query, place])

    def offer(self, query: np.ndarray, row: np.ndarray, key: np.ndarray) -> None:
        """Takes in (query, row) pairs that were not offered before."""
        count, k = self.keys.shape
        close = np.flatnonzero(key <= self.keys[:, -1][query])
        close = close[np.argsort(query[close].astype(np.min_scalar_type(count)), kind="stable")]
        query, row, key = query[close], row[close], key[close]
        if len(query) == 0:
            return
        place = k + np.arange(len(query)) - np.searchsorted(query, np.arange(count))[query]
        # NumPy sorts complex numbers by real part and then by imaginary part.
        table = np.full((count, place.max() + 1), np.inf, np.complex128)
        table.real[:, :k], table.imag[:, :k] = self.keys, self.rows
        table.real[query, place], table.imag[query, place] = key, row
        table.sort(axis=1, kind="stable")
        self.keys, self.rows = table.real[:, :k].copy(), table.imag[:, :k].astype(np.int64)
