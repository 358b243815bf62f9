"""Time least squares on the line, and the logistic and exponential losses up to a million points.

    python benchmarks/large.py [SECTION ...]

Prints Markdown tables of processor times on one thread. Every ratio compares times from the same run.
Inputs are uniform on [0, 1]^d and f = sin 2πx_1. Targets are f + 0.3·N(0, 1); labels have P(1) = sigmoid(2f).
"""

import argparse
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from celerite2 import GaussianProcess, terms
from release import compare, measure
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from oneout.model.kernels import ExponentialKernel, Gaussian, Laplacian, Matern, PeriodicSpline
from oneout.model.losses import make_loss
from oneout.solver import Design, Fit, fit_only, solve
from solver import in_turns, table

LINE = {
    "spline, r = 1": PeriodicSpline(1),
    "spline, r = 2": PeriodicSpline(2),
    "spline, r = 3": PeriodicSpline(3),
    "Laplacian": Laplacian(0.25),
    "Matérn": Matern(0.25),
}
LOW_RANK = {"exp(ab), rank 19": ExponentialKernel(), "Gaussian, d = 2": Gaussian(0.35)}
KERNELS = LINE | LOW_RANK
NOISE = 0.3


def sample(kernel: str, n: int, loss: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and f"""
    rng = np.random.default_rng(n)
    x = rng.random((n, 2 if "d = 2" in kernel else 1))
    f = np.sin(2 * math.pi * x[:, 0])
    if loss == "squared":
        return x, f + NOISE * rng.normal(size=n), f
    return x, np.where(rng.random(n) < expit(2 * f), 1.0, -1.0), f


def all_folds(design: Design, y: np.ndarray, loss: str, c_n: float, **options: object) -> Fit:
    (fit,) = solve(design, y, make_loss(loss), [c_n / len(y)], **options)
    assert isinstance(fit, Fit), fit
    assert fit.last_fold_alpha[-1] == 0  # the release computes it on demand
    return fit


def from_inputs(kernel, n, loss, c_n, integrated=False):
    """A task for `release`: the Gram matrix, the fit and all folds, after a small run that loads the code."""
    import inspect

    from large import KERNELS, NOISE, Design, all_folds, sample, solve

    is_release = "truth" not in inspect.signature(solve).parameters

    def run(x, y, f):
        options = {"truth": f, "noise_variance": NOISE**2} if integrated and not is_release else {}
        fit = all_folds(Design.from_kernel(KERNELS[kernel], x), y, loss, c_n * len(y) / n, **options)
        if integrated and is_release:
            fit.expected_loo_error(f, NOISE**2)

    run(*sample(kernel, min(n, 512), loss))
    arrays = sample(kernel, n, loss)
    return lambda: run(*arrays)


def speed_up(*arguments: object, repeats: int = 3) -> str:
    now, release = compare(from_inputs, *arguments, repeats=repeats)
    ratio = release.seconds / now.seconds
    return f"{ratio:.{0 if ratio >= 10 else 2}f}× ({now.seconds * 1e3:.1f} ms)"


def squared() -> None:
    def cells(kernel: str) -> Iterator[str]:
        for integrated in (False, True):
            yield from (speed_up(kernel, n, "squared", n**0.8, integrated) for n in (2048, 4096))
        yield "{:.1f} s, {:.2f} GB".format(
            *measure(from_inputs, kernel, 10**6, "squared", 1e6, True, repeats=1)
        )

    header = ["kernel", "n = 2,048", "4,096", "2,048, integrated", "4,096, integrated", "10⁶, integrated"]
    table("`squared`: speed-up over the release", header, ([kernel, *cells(kernel)] for kernel in LINE))


def celerite() -> None:
    kernel, n = LINE["Laplacian"], 10**6
    x, y, _ = sample("Laplacian", n, "squared")
    order = x[:, 0].argsort()
    x, y = x[order], y[order]

    def peer() -> np.ndarray:
        process = GaussianProcess(terms.RealTerm(a=1.0, c=1 / kernel.bandwidth))
        process.compute(x[:, 0], diag=1.0)
        return process.apply_inverse(y)

    def ours() -> Fit:
        return all_folds(Design.from_kernel(kernel, x), y, "squared", n)

    np.testing.assert_allclose(ours().alpha, peer(), atol=1e-8)
    folds, one = in_turns(ours, peer, repeats=10)
    header = ["fit and all certified folds", "celerite2's factor and solve", "ratio"]
    row = [f"{folds * 1e3:.0f} ms", f"{one * 1e3:.0f} ms", f"{folds / one:.2f}"]
    table("`squared`, Laplacian, 10⁶ sorted inputs", header, iter([row]))


def over_the_fit(sizes: tuple[int, ...], kernels: list[str]) -> None:
    def cells(kernel: str, n: int) -> Iterator[str]:
        x, y, _ = sample(kernel, n, "logistic")
        design = Design.from_kernel(KERNELS[kernel], x)
        from_inputs(kernel, 4096, "logistic", 4096)()
        for loss, c_n in ((loss, n**power) for loss in ("logistic", "exponential") for power in (0.5, 0.8)):
            tasks = (
                partial(all_folds, design, y, loss, c_n),
                partial(fit_only, design, y, make_loss(loss), c_n / n),
            )
            folds, fit = in_turns(*tasks, repeats=1 if n >= 10**6 else 2)
            yield f"{folds / fit:.1f} ({folds:.2f} s)"

    header = ["kernel", "n", "`logistic`, c_n = √n", "n^0.8", "`exponential`, √n", "n^0.8"]
    rows = ([kernel, f"{n:,}", *cells(kernel, n)] for kernel in kernels for n in sizes)
    table("Fit and all folds, over the fit alone", header, rows)


def smooth() -> None:
    over_the_fit((10**5,), list(KERNELS))


def smooth_million() -> None:
    over_the_fit((10**6,), list(KERNELS))


def scikit_learn() -> None:
    """Its fastest solver gets the features free of charge, and we pay for ours."""

    def row(n: int) -> list[str]:
        x, y, _ = sample(kernel, n, "logistic")
        features, options = KERNELS[kernel].features(x), {"C": n**-0.2, "fit_intercept": False, "tol": 1e-6}
        models = (
            LogisticRegression(solver=name, max_iter=10_000, **options)
            for name in ("lbfgs", "newton-cholesky")
        )
        fits = (partial(model.fit, features, y) for model in models)
        ours, *peers = in_turns(from_inputs(kernel, n, "logistic", n**0.8), *fits, repeats=2)
        return [f"{n:,}", f"{ours:.3f} s", f"{min(peers):.3f} s", f"{ours / min(peers):.1f}"]

    kernel, header = "exp(ab), rank 19", ["n", "fit and all folds", "one `LogisticRegression`", "ratio"]
    table("`logistic` on exp(ab), c_n = n^0.8", header, map(row, (20_000, 10**5, 10**6)))


def between() -> None:
    def cells(kernel: str, loss: str, power: float) -> Iterator[str]:
        for n in (128, 256, 512, 1024, 4096):
            yield speed_up(kernel, n, loss, n**power, repeats=1 if n > 1024 else 5)
        yield speed_up(kernel, 20_000, loss, 20_000**power) if kernel.startswith("exp") else ""

    cases = [(kernel, "logistic", 0.8) for kernel in ("spline, r = 1", "spline, r = 3", *LOW_RANK)]
    cases += [("exp(ab), rank 19", loss, 0.5) for loss in ("logistic", "exponential")]
    header = ["kernel", "loss", "c_n", "n = 128", "256", "512", "1,024", "4,096", "20,000"]
    rows = ([kernel, f"`{loss}`", f"n^{power}", *cells(kernel, loss, power)] for kernel, loss, power in cases)
    table("Speed-up over the release, where only some folds can be expanded", header, rows)


def slowest() -> None:
    def row(kernel: str) -> list[str]:
        times = {
            n: measure(from_inputs, kernel, n, "logistic", 2 * n ** (2 / 3), repeats=1).seconds for n in sizes
        }
        million, worst = times.pop(10**6), max(times, key=times.__getitem__)
        return [kernel, f"{million:.1f} s", f"{times[worst] / million:.2f} at n = {worst:,}"]

    sizes = [*(2**power for power in range(9, 20)), 10**6]
    header = ["kernel", "n = 10⁶", "the slowest of n = 2⁹ to 2¹⁹, over that"]
    table("`logistic` at c_n = 2n^(2/3)", header, map(row, list(LINE)[:3]))


SECTIONS = {
    section.__name__: section
    for section in (squared, celerite, smooth, smooth_million, scikit_learn, between, slowest)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    chosen = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(chosen) - SECTIONS.keys():
        parser.error(f"unknown section {', '.join(sorted(unknown))}")
    with threadpool_limits(1):
        for name in chosen:
            SECTIONS[name]()
