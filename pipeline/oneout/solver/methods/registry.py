"""The order of the methods. Each that supports a fit gets the folds that those before it left open."""

from oneout.solver.methods.base import Method
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.expansion import Expansion
from oneout.solver.methods.least_norm import LeastNorm
from oneout.solver.methods.pieces import Pieces
from oneout.solver.methods.pivoting import Pivoting, WholePivoting
from oneout.solver.methods.precise.method import LastResort, NearKink, OnPoints, Precise
from oneout.solver.methods.primal_ridge import PrimalRidge
from oneout.solver.methods.quick_chord import NearKinkChord, QuickChord
from oneout.solver.methods.refit import Refit
from oneout.solver.methods.ridge import Ridge

METHODS: list[type[Method]] = [
    Ridge,
    PrimalRidge,
    LeastNorm,
    Pivoting,
    WholePivoting,
    Pieces,
    Expansion,
    QuickChord,
    Precise,
    NearKinkChord,
    NearKink,
    Chord,
    OnPoints,
    LastResort,
    Refit,
]
