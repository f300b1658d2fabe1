import numpy as np

from research import knn
from research.knn.selection import without_self


def test_leave_one_out_removes_a_row_by_number_not_by_distance():
    rows = np.zeros((4, 1))
    found = without_self(knn.search(rows, rows, k=2))
    assert found.indices.tolist() == [[1], [0], [0], [0]]
