"""What a study asks of each cell: its `bounds` and `quantities`.

Each is kept under its key in the store, which holds all that its values depend on.
"""

import inspect
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from oneout.errors import suggest
from oneout.experiment.estimators import Estimator
from oneout.experiment.quantities import GCV, QUANTITIES, Quantity, k_fold, own_quantity
from oneout.spelling import is_reference, spelled
from oneout.study.keys import Top, listed
from oneout.study.plugins import Files
from oneout.theory import BOUNDS, Bound

T = TypeVar("T", Bound, Quantity)

# Names that the results use for something else, or whose `_mean`, `_se` or `_var` they do.
_TAKEN = re.compile(r"draw|c_value|gcv|gap|rhs|excess|loo_variance|loo_error_var|bound(_.*)?|kfold_(n|\d+)")


@dataclass
class Asked(Generic[T]):
    by_key: dict[str, T] = field(default_factory=dict)
    entries: list[str] = field(default_factory=list)  # as a run folder's study.toml has them

    def add(self, key: str, thing: T) -> None:
        if any(other.name == thing.name for known, other in self.by_key.items() if known != key):
            raise ValueError(f"two different ones have the same name, {thing.name}; rename one")
        self.by_key[key] = thing


def find_bounds(top: Top, estimator: Estimator, files: Files) -> Asked[Bound]:
    asked = Asked[Bound]()
    for entry in top.bounds:
        source, name = "", spelled(entry)
        if is_reference(entry):
            plugin = files.plugin(entry)
            source, name, found = f"({plugin.identity})", plugin.stored_as, listed(plugin.made())
            if not all(isinstance(bound, Bound) and bound.name not in BOUNDS for bound in found):
                raise ValueError(f"{entry} must be a oneout.Bound, or a list of them, under a new name")
        elif name == "default":
            found = [bound for bound in BOUNDS.values() if bound.axis == estimator.axis]
            found = [bound for bound in found if top.leave_two_out or not bound.leave_two_out]
        elif name in BOUNDS:
            found = [BOUNDS[name]]
        else:
            raise ValueError(f"{entry!r} is unknown. {suggest(name, BOUNDS)}")
        asked.entries.append(name)
        for bound in found:
            if bound.leave_two_out and not top.leave_two_out:
                raise ValueError(f"{bound.name} needs leave-two-out fits; set leave_two_out = true")
            for side in (bound.left, bound.right):
                if isinstance(side, str) and side not in QUANTITIES:
                    raise ValueError(f"{bound.name} names {side!r}. {suggest(side, QUANTITIES)}")
            option = "confidence" if bound.kind == "probability" else bound.option
            asked.add(bound.name + source + (f"[{option}={getattr(top, option)}]" if option else ""), bound)
    return asked


def find_quantities(top: Top, smallest_n: int, dims: Collection[str], files: Files) -> Asked[Quantity]:
    asked = Asked(dict(QUANTITIES))
    for entry in top.quantities:
        name = spelled(entry)
        if folds := re.fullmatch(r"k_?fold_?(?:[:=]_?)?([^:]*)", name) if ".py" not in name else None:
            quantity = _k_fold(folds[1], smallest_n)
            key, name = quantity.name, f"kfold:{folds[1]}"
        elif is_reference(entry):
            plugin = files.plugin(entry, may_change=True)
            quantity = _own(entry.rpartition(":")[2].strip(), plugin.value, dims)
            key, name = f"{quantity.name}({plugin.identity})", plugin.stored_as
        elif name == GCV.name or name in QUANTITIES:
            key, quantity = name, QUANTITIES.get(name, GCV)
        else:
            advice = suggest(name, [GCV.name, "kfold:5"])
            raise ValueError(f'{entry!r} is unknown. {advice} Name your own as "file.py:function"')
        asked.entries.append(name)
        asked.add(key, quantity)
    return asked


def _k_fold(folds: str, smallest_n: int) -> Quantity:
    if folds == "n":
        return k_fold("n")
    if not (re.fullmatch(r"[0-9]{1,9}", folds) and 2 <= int(folds) <= smallest_n):
        raise ValueError(
            f'write "kfold:K" with a whole number K from 2 to the smallest n, {smallest_n}, or "kfold:n"; '
            f"K is {folds or 'missing'} here"
        )
    return k_fold(int(folds))


def _own(name: str, function: object, dims: Collection[str]) -> Quantity:
    if name in QUANTITIES or name in dims or _TAKEN.fullmatch(name):
        raise ValueError(f"the results already use the name {name}; rename the function")
    try:
        assert callable(function)
        inspect.signature(function).bind("draw")
    except (AssertionError, TypeError, ValueError):
        raise ValueError(
            f"{name} must be a function of one argument, the draw, that returns a number"
        ) from None
    return own_quantity(name, function)
