"""Exact leave-one-out Monte Carlo for kernel machines. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oneout import plots
    from oneout.analysis.comparisons import best_c_n, paired_difference
    from oneout.analysis.opening import open_draws, open_spectrum, open_summary
    from oneout.analysis.rates import fit_rates
    from oneout.bounds import Bound
    from oneout.errors import NotApplicable, NotCertified, Refused, Stopped
    from oneout.losses import Loss
    from oneout.matrices import effective_dimension, interpolation_norm
    from oneout.replaying import replay
    from oneout.report import write_report
    from oneout.solver import leave_one_out
    from oneout.sweep.run import run

# Loaded on first use, so that the command line starts without numba and Dask.
_HOMES = {
    "analysis.comparisons": ("best_c_n", "paired_difference"),
    "analysis.opening": ("open_draws", "open_spectrum", "open_summary"),
    "analysis.rates": ("fit_rates",),
    "bounds": ("Bound",),
    "errors": ("NotApplicable", "NotCertified", "Refused", "Stopped"),
    "losses": ("Loss",),
    "matrices": ("effective_dimension", "interpolation_norm"),
    "replaying": ("replay",),
    "report": ("write_report",),
    "solver": ("leave_one_out",),
    "sweep.run": ("run",),
}

__all__ = [
    "Bound",
    "Loss",
    "NotApplicable",
    "NotCertified",
    "Refused",
    "Stopped",
    "best_c_n",
    "effective_dimension",
    "fit_rates",
    "interpolation_norm",
    "leave_one_out",
    "open_draws",
    "open_spectrum",
    "open_summary",
    "paired_difference",
    "plots",
    "replay",
    "run",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("oneout.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"oneout.{home}"), name)
    raise AttributeError(f"module 'oneout' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
