"""Each check calls native code, and returns what it got and what it wanted."""

import numpy as np


def matmul(device: str) -> tuple[object, object]:
    """Multiplies through BLAS. The reference is plain Python, so that it shares no fault."""
    left, right = np.random.default_rng(0).random((2, 33, 33), dtype=np.float32)
    columns = right.T.tolist()
    wanted = [[sum(map(float.__mul__, row, column)) for column in columns] for row in left.tolist()]
    return left @ right, wanted


def solve(device: str) -> tuple[object, object]:
    """Solves, through LAPACK, a system whose answer is known."""
    return np.linalg.solve([[2.0, 1.0], [1.0, 3.0]], [4.0, 7.0]), [1.0, 2.0]
