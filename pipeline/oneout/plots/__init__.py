"""Figures of a run.

Each function takes a run folder or a summary, draws on `ax` or on new axes, and returns them. Further
keywords choose cells by label, as in loss="hinge" or s=[1, 2]. No setting of matplotlib is changed.
"""

from oneout.plots._bounds import bound_chain, proof_steps, verdicts
from oneout.plots._curves import learning_curves, regularisation, variance
from oneout.plots._spectrum import effective_dimension

__all__ = [
    "bound_chain",
    "effective_dimension",
    "learning_curves",
    "proof_steps",
    "regularisation",
    "variance",
    "verdicts",
]
