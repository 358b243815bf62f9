"""Summaries whose right answers are known, made without a run."""

import numpy as np
import tomli_w
import xarray as xr

N = np.array([32, 64, 128, 256, 512, 1024, 2048])


def summary_of(mean, se=None, *, n=N, loss="squared", s=2.0, c=None, problem=None, **variables):
    """One curve of the excess risk, on a noisy spline problem unless told otherwise."""
    mean = np.broadcast_to(mean, n.shape).astype(float)
    values = {
        "excess_risk_mean": mean,
        "excess_risk_se": 0.01 * np.abs(mean) if se is None else se,
        "draws_asked": 100,
        "draws_done": 100,
        "draws_failed": 0,
        "note": "",
        "reference_risk": 0.25,
        "zero_risk": 1.0,
        "target_norm": 1.0,
        "space_dimension": np.inf,
        "spectral_decay": 2.0,
        "loss_moments": np.inf,
    } | variables
    dims = ("loss", "s", "c_n", "n")
    c_value = np.broadcast_to(np.sqrt(n) if c is None else c, (1, 1, len(n))).astype(float)
    return xr.Dataset(
        {name: (dims, np.broadcast_to(value, (1, 1, 1, len(n))).copy()) for name, value in values.items()},
        {"loss": [loss], "s": [s], "c_n": ["c"], "n": n, "c_value": (dims[1:], c_value)},
        {"study": tomli_w.dumps({"problem": {"name": "periodic_spline"} | (problem or {})})},
    )
