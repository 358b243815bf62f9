"""Means and variances against n and against c_n. Bands are pointwise 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oneout.analysis.curves import Curve, Results
from oneout.analysis.estimates import EXCESSES, Measure, tuning_quantity
from oneout.analysis.exponents import RATE, UPPER
from oneout.analysis.rates import RateFit
from oneout.plots._canvas import chosen, finish, key, logarithmic, names, sample_sizes, style, trace

_DASHES = (":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (1, 3)))
_GUIDES = {RATE: ("predicted rate", (0, (5, 2))), UPPER: ("slope of the upper bound", (0, (2, 2)))}


def _slope_text(rate: dict[str, Any]) -> str:
    if math.isnan(rate["slope"]):
        return "no slope"
    margin = rate["slope_high"] - rate["slope"]
    form = "z.3f" if margin < 0.02 else "z.2f"
    text = f"slope {rate['slope']:{form}}".replace("-", "−") + (f" ± {margin:{form}}" if margin > 0 else "")
    return text + (", bends" if rate["lack_of_fit"] else "")


def _right_sides(
    ax: Axes, curves: list[Curve], bounds: str | Sequence[str], side: str, power: int = 0
) -> None:
    """Each in the colour of its curve, times n^power."""
    for number, bound in enumerate([bounds] if isinstance(bounds, str) else bounds):
        measure, dashes = Measure(side, bound).checked(curves[0].among), _DASHES[number % len(_DASHES)]
        sides = [measure(curve).mean * curve.n**power for curve in curves]
        for index, (curve, values) in enumerate(zip(curves, sides, strict=True)):
            trace(ax, curve.n, values, None, "", color=style(index)["color"], linestyle=dashes)
        key(ax, bound + ("" if np.isfinite(sides).any() else " (no finite value)"), linestyle=dashes)


def learning_curves(
    summary: Results,
    ax: Axes | None = None,
    *,
    quantity: str = "excess_risk",
    bounds: str | Sequence[str] = (),
    slopes: bool = True,
    predicted: bool = True,
    **labels: Any,
) -> Axes:
    """The mean of `quantity` against n.

    `bounds` adds those right sides, less the reference risk if the quantity is an excess. `slopes` puts the
    fitted slopes in the legend, and `predicted` draws the predicted ones through each curve's last point.
    """
    curves = chosen(summary, labels)
    measure = Measure(quantity).checked(curves[0].among)
    title, apart = names([curve.place for curve in curves])
    ax, kinds = logarithmic(ax), set()
    for index, (curve, name) in enumerate(zip(curves, apart, strict=True)):
        found, rate, n = measure(curve), RateFit(measure)(curve), curve.n
        name = "\n".join(filter(None, [name, _slope_text(rate) if slopes and len(n) > 1 else ""]))
        trace(ax, n, found.mean, found.margin, name, **style(index))
        if predicted and rate["predicted_slope"] < 0 and found.positive[-1]:
            kinds.add(kind := rate["predicted_kind"])
            guide = found.mean[-1] * (n / n[-1]) ** rate["predicted_slope"]
            ax.plot(n, guide, color=style(index)["color"], linestyle=_GUIDES[kind][1], linewidth=0.8)
    for name, dashes in (_GUIDES[kind] for kind in sorted(kinds)):
        key(ax, name, linestyle=dashes)
    _right_sides(ax, curves, bounds, "excess" if quantity in EXCESSES else "rhs")
    sample_sizes(ax, curves[0].n)
    return finish(ax, title, "sample size $n$", measure.title)


def variance(
    summary: Results, ax: Axes | None = None, *, bounds: str | Sequence[str] = (), **labels: Any
) -> Axes:
    """n · Var Z against n, which is level if the LOO error is as steady as a mean of independent terms.

    `bounds` adds n times those right sides.
    """
    curves = chosen(summary, labels)
    title, apart = names([curve.place for curve in curves])
    ax = logarithmic(ax)
    for index, (curve, name) in enumerate(zip(curves, apart, strict=True)):
        found = Measure("loo_variance")(curve)
        trace(ax, curve.n, curve.n * found.mean, curve.n * found.margin, name, **style(index))
    _right_sides(ax, curves, bounds, "rhs", power=1)
    sample_sizes(ax, curves[0].n)
    return finish(ax, title, "sample size $n$", "n · Var Z")


def regularisation(
    summary: Results, ax: Axes | None = None, *, quantity: str | None = None, **labels: Any
) -> Axes:
    """The mean of `quantity` against the value of c_n (or the radius), for each n.

    A ring marks the lowest. The default quantity is that of `best_c_n`.
    """
    curves = chosen(summary, labels)
    measure = Measure(quantity or tuning_quantity(curves[0].among)).checked(curves[0].among)
    dim, value = ("radius", "radius") if "radius" in curves[0].place else ("c_n", "c_value")
    lines = defaultdict(list)
    for curve in curves:
        found, others = measure(curve), [item for item in curve.place.items() if item[0] != dim]
        for n, *point in zip(curve.n, curve[value], found.mean, found.margin, strict=True):
            lines[(*others, ("n", int(n)))].append(point)
    title, apart = names([dict(place) for place in lines])
    ax = logarithmic(ax)
    for index, (points, name) in enumerate(zip(lines.values(), apart, strict=True)):
        x, mean, margin = np.array(sorted(points)).T
        finite, colour = np.isfinite(x), style(index)["color"]
        trace(ax, x[finite], mean[finite], margin[finite], name, **style(index))
        for level in mean[~finite & (mean > 0)]:
            ax.axhline(level, color=colour, linestyle=":", linewidth=1)
        if (mean > 0).any() and finite[best := np.nanargmin(mean)] and mean[best] > 0:
            ax.plot(x[best], mean[best], marker="o", markersize=10, color=colour, fillstyle="none")
    key(ax, "lowest mean", linestyle="", marker="o", markersize=10, fillstyle="none")
    if any(np.isinf(curve[value]).any() for curve in curves):
        key(ax, "c_n = inf", linestyle=":")
    return finish(ax, title, "$c_n$" if dim == "c_n" else "radius $R$", measure.title)
