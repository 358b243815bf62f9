"""Means and variances against n and against c_n. Bands are pointwise 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oneout.analysis.curves import Curve, Results, as_summary
from oneout.analysis.estimates import Measure, default_quantity, tuning_quantity
from oneout.analysis.exponents import RATE, UPPER
from oneout.analysis.rates import Rate, RateFit
from oneout.analysis.readings import Comparison
from oneout.arrays import Array
from oneout.plots._canvas import (
    GREY,
    ceiling,
    chosen,
    finish,
    key,
    logarithmic,
    names,
    off_scale,
    sample_sizes,
    style,
    trace,
)

_DASHES = (":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (1, 3)))
_GUIDES = {RATE: ("predicted rate", (0, (5, 2))), UPPER: ("slope of the upper bound", (0, (2, 2)))}


def _slope_text(rate: Rate) -> str:
    if math.isnan(rate.slope):
        return "no slope"
    return f"slope {Comparison.of(rate)}" + (", bends" if rate.lack_of_fit else "")


def _right_sides(
    ax: Axes, curves: list[Curve], bounds: str | Sequence[str], side: str, top: float, power: int = 0
) -> None:
    """Each in the colour of its curve, times n^power, as far as `top`."""
    for number, bound in enumerate([bounds] if isinstance(bounds, str) else bounds):
        measure, dashes = Measure(side, bound).checked(curves[0].among), _DASHES[number % len(_DASHES)]
        sides = np.array([measure(curve).mean * curve.n**power for curve in curves])
        for index, values in enumerate(np.where(sides > top, np.nan, sides)):
            trace(ax, curves[0].n, values, None, "", color=style(index)["color"], linestyle=dashes)
        remark = off_scale(sides, top) if np.isfinite(sides).any() else " (no finite value)"
        key(ax, bound + remark, linestyle=dashes)


def _trivial(curve: Curve, measure: Measure) -> Array:
    """What p = 0 achieves."""
    if measure.nature == "excess":
        return curve["zero_risk"] - curve["reference_risk"]
    return curve["zero_risk"] if measure.nature == "risk" else np.full(len(curve.n), np.nan)


def _trivial_lines(ax: Axes, n: Array, values: Array) -> None:
    """One for each curve, unless they all share it."""
    look: dict[str, Any] = {"linewidth": 3, "alpha": 0.3}
    if np.allclose(values, values[0]):
        trace(ax, n, values[0], None, "p = 0", color=GREY, **look)
    elif np.isfinite(values).any():
        for index, line in enumerate(values):
            trace(ax, n, line, None, "", color=style(index)["color"], **look)
        key(ax, "p = 0", **look)


def learning_curves(
    summary: Results,
    ax: Axes | None = None,
    *,
    quantity: str | None = None,
    bounds: str | Sequence[str] = (),
    slopes: bool = True,
    predicted: bool = True,
    **labels: Any,
) -> Axes:
    """The mean of `quantity`, by default the excess risk, against n. Any draws will do for `summary`.

    `bounds` adds those right sides, less the reference risk if the quantity is an excess, and what p = 0
    achieves. `slopes` puts the fitted slopes in the legend, and `predicted` draws the predicted ones through
    each curve's last point.
    """
    curves = chosen(as_summary(summary, quantity), labels)
    measure = Measure(quantity or default_quantity(curves[0].among)).checked(curves[0].among)
    return draw_curves(ax, curves, measure, bounds=bounds, slopes=slopes, predicted=predicted)


def draw_curves(
    ax: Axes | None,
    curves: list[Curve],
    measure: Measure,
    *,
    bounds: str | Sequence[str] = (),
    slopes: bool = True,
    predicted: bool = True,
) -> Axes:
    """`learning_curves` for any list of curves, which need not fill a box of the grid."""
    title, apart = names([curve.place for curve in curves])
    ax, kinds = logarithmic(ax), set()
    for index, (curve, name) in enumerate(zip(curves, apart, strict=True)):
        found, rate, n = measure(curve), RateFit(measure)(curve), curve.n
        name = "\n".join(filter(None, [name, _slope_text(rate) if slopes and len(n) > 1 else ""]))
        trace(ax, n, found.mean, found.margin, name, **style(index))
        if predicted and rate.predicted_slope < 0 and found.positive[-1]:
            kinds.add(kind := rate.predicted_kind)
            guide = found.mean[-1] * (n / n[-1]) ** rate.predicted_slope
            ax.plot(n, guide, color=style(index)["color"], linestyle=_GUIDES[kind][1], linewidth=0.8)
    for name, dashes in (_GUIDES[kind] for kind in sorted(kinds)):
        key(ax, name, linestyle=dashes)
    if len(bounds):
        trivial = np.array([_trivial(curve, measure) for curve in curves])
        top = ceiling(*trivial, *(measure(curve).mean for curve in curves))
        _right_sides(ax, curves, bounds, "excess" if measure.nature == "excess" else "rhs", top)
        _trivial_lines(ax, curves[0].n, trivial)
    sample_sizes(ax, curves[0].n)
    return finish(ax, title, "sample size $n$", measure.title)


def variance(
    summary: Results, ax: Axes | None = None, *, bounds: str | Sequence[str] = (), **labels: Any
) -> Axes:
    """n · Var Z against n, which is level if the LOO error is as steady as a mean of independent terms.

    `bounds` adds n times those right sides, where they would not flatten the rest.
    """
    curves = chosen(summary, labels)
    title, apart = names([curve.place for curve in curves])
    ax = logarithmic(ax)
    n, variances = curves[0].n, [Measure("loo_variance")(curve) for curve in curves]
    for index, (found, name) in enumerate(zip(variances, apart, strict=True)):
        trace(ax, n, n * found.mean, n * found.margin, name, **style(index))
    _right_sides(ax, curves, bounds, "rhs", ceiling(*(n * found.mean for found in variances)), power=1)
    sample_sizes(ax, n)
    return finish(ax, title, "sample size $n$", "n · Var Z")


def regularisation(
    summary: Results, ax: Axes | None = None, *, quantity: str | None = None, **labels: Any
) -> Axes:
    """The mean of `quantity` against the value of c_n (or the radius), for each n.

    A ring marks the lowest. The default quantity is that of `best_c_n`.
    """
    curves = chosen(summary, labels)
    measure = Measure(quantity or tuning_quantity(curves[0].among)).checked(curves[0].among)
    estimator = curves[0].among.estimator
    dim, value = estimator.axis, estimator.coordinate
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
        key(ax, f"{dim} = inf", linestyle=":")
    return finish(ax, title, estimator.symbol, measure.title)
