"""Index arithmetic on things that lie end to end."""

import numpy as np


def running_total(sizes: np.ndarray) -> np.ndarray:
    """Where each thing starts, and then where the last one stops."""
    totals = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=totals[1:])
    return totals


def numbered(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With thing `i` in `parts[i]` parts: each part's thing, and its number within that."""
    thing = np.arange(len(parts)).repeat(parts)
    return thing, np.arange(len(thing)) - running_total(parts)[thing]
