"""Rates with their uncertainty, and the paper's statistics of σ."""

from typing import Any

import numpy as np
from scipy.stats import binomtest

CONFIDENCE = 0.95


def rate(hits: np.ndarray) -> dict[str, Any]:
    """The share of true values, with its counts and its 95% Clopper-Pearson interval."""
    count, total = int(np.count_nonzero(hits)), len(hits)
    if not total:
        return {"count": 0, "total": 0, "rate": None, "low": None, "high": None}
    low, high = binomtest(count, total).proportion_ci(CONFIDENCE, method="exact")
    return {"count": count, "total": total, "rate": count / total, "low": low, "high": high}


def sigma_statistics(sigmas: np.ndarray) -> dict[str, float | None]:
    """Over the successes, as in the paper's Table 3. Its starred columns are `nonzero_*`."""
    nonzero = sigmas[sigmas > 0]
    columns: dict[str, tuple[Any, np.ndarray]] = {
        "max": (np.max, sigmas),
        "mean": (np.mean, sigmas),
        "variance": (np.var, sigmas),
        "nonzero_mean": (np.mean, nonzero),
        "nonzero_variance": (np.var, nonzero),
    }
    return {
        name: float(of(values)) if len(values) else None for name, (of, values) in columns.items()
    }
