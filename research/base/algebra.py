"""Linear algebra on the host that more than one package needs."""

import numpy as np
from jaxtyping import Float


def orthonormal(columns: Float[np.ndarray, "rows count"]) -> Float[np.ndarray, "rows count"]:
    """Columns of the same span, several times faster than by QR. Past the rank, they are short."""
    exact = columns.astype(np.float64)
    values, vectors = np.linalg.eigh(exact.T @ exact)
    lengths = np.sqrt(np.maximum(values, values[-1] * 1e-13 + 1e-300))
    return (exact @ (vectors / lengths)).astype(np.float32)
