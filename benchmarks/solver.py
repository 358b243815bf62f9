"""Time the solver against what a user would run today, on one BLAS thread.

    python benchmarks/solver.py [SECTION ...]

Prints Markdown tables. Every ratio compares processor times from the same run, mostly the best of three.
"""

import argparse
import math
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from timeit import timeit

import numpy as np
from release import compare, restart, version
from scipy.linalg import lapack
from scipy.special import expit
from scipy.stats import gmean
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.svm import SVC, SVR, LinearSVC
from threadpoolctl import threadpool_limits

from oneout.model.kernels import Delta, ExponentialKernel, Gaussian
from oneout.model.losses import make_loss
from oneout.solver import Design, Fit, leave_one_out, solve

PEERED = [("hinge", 1), ("hinge", 2), ("absolute", 1), ("logistic", 1)]
OTHERS = [("huber", 1), ("modified_huber", 1), ("exponential", 1)]
OTHERS += [(name, s) for name in ("hinge", "epsilon_insensitive") for s in (1.5, 3)]
EVERY = [("squared", 2), *PEERED, *OTHERS]
TIMED_FOLDS = 3


def in_turns(*tasks: Callable[[], object], repeats: int = 3) -> np.ndarray:
    """The best time of each. They take turns, so that a noisy moment cannot favour one of them."""
    times = [[timeit(task, number=1, timer=time.process_time) for task in tasks] for _ in range(repeats)]
    return np.min(times, axis=0)


def seconds(task: Callable[[], object], repeats: int = 3) -> float:
    return in_turns(task, repeats=repeats)[0]


def table(title: str, header: list[str], rows: Iterator[list[str]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def label(name: str, s: float) -> str:
    return f"`{name}`" + (f" s = {s:g}" if make_loss(name).own_s is None else "")


@dataclass
class Data:
    kernel: Callable
    x: np.ndarray
    targets: np.ndarray
    labels: np.ndarray

    @classmethod
    def cube(cls, n: int, d: int, kernel: Callable | None = None) -> "Data":
        rng = np.random.default_rng(d)
        x = rng.uniform(-1, 1, (n, d))
        f = np.sin(3 * x[:, 0]) + x[:, -1]
        labels = np.where(rng.random(n) < expit(3 * f), 1.0, -1.0)
        return cls(kernel or Gaussian(math.sqrt(d) / 2), x, f + 0.3 * rng.normal(size=n), labels)

    @classmethod
    def resampled(cls, n: int) -> "Data":
        x, benign = load_breast_cancer(return_X_y=True)
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        rows = np.random.default_rng(0).integers(len(x), size=n)
        return cls(Gaussian(math.sqrt(29)), x[rows, 1:], x[rows, 0], 2.0 * benign[rows] - 1)

    @cached_property
    def gram(self) -> np.ndarray:
        return self.kernel(self.x, self.x)

    @cached_property
    def gemm(self) -> float:
        return seconds(lambda: self.gram @ self.gram)

    def factor(self) -> np.ndarray:
        lower, pivots, rank, _ = lapack.dpstrf(self.gram, lower=True)
        return np.tril(lower[:, :rank])[np.argsort(pivots)]

    def y(self, name: str) -> np.ndarray:
        return self.labels if make_loss(name).task == "classification" else self.targets

    def run(self, name: str, s: float, c_n: float) -> Fit:
        return leave_one_out(self.gram, self.y(name), loss=name, s=s, c_n=c_n, check_gram=False)

    def ours(self, name: str, s: float, c_n: float, repeats: int = 3) -> float:
        return seconds(partial(self.run, name, s, c_n), repeats)

    def against_peer(self, name: str, s: float, c_n: float) -> tuple[float, float]:
        """Our time, and that of n refits by the fastest estimator, from a few. The factor is not charged."""
        n, y, features = len(self.x), self.y(name), self.factor()

        def refit(model, k: int) -> Callable[[], object]:
            rest = np.delete(np.arange(n), k)
            inputs = self.gram[np.ix_(rest, rest)] if hasattr(model, "kernel") else features[rest]
            return partial(model.fit, inputs, y[rest])

        trials = {model: seconds(refit(model, 0), 1) for model in peers(name, s, c_n / n)}
        contenders = [model for model, once in trials.items() if once <= 3 * min(trials.values())]
        refits = [refit(model, k) for model in contenders for k in range(TIMED_FOLDS)]
        times = in_turns(partial(self.run, name, s, c_n), *refits)
        return times[0], n * times[1:].reshape(-1, TIMED_FOLDS).mean(axis=1).min()


def peers(name: str, s: float, weight: float) -> list:
    linear = {"fit_intercept": False, "tol": 1e-6, "max_iter": 100_000}
    if name == "absolute":
        return [SVR(kernel="precomputed", C=weight, epsilon=0, tol=1e-6)]
    if name == "logistic":
        solvers = ("lbfgs", "newton-cholesky", "liblinear")
        return [LogisticRegression(C=weight, solver=solver, **linear) for solver in solvers]
    if s == 2:
        return [LinearSVC(C=weight / 2, dual=dual, **linear) for dual in (False, True)]
    return [SVC(kernel="precomputed", C=weight, tol=1e-6), LinearSVC(C=weight, loss="hinge", **linear)]


def settings(n: int = 1024) -> list[tuple[Data, float]]:
    return [(data, c_n) for data in (Data.cube(n, 2), Data.cube(n, 10)) for c_n in (math.sqrt(n), n)]


SETTINGS = ["d = 2, c_n = √n", "d = 2, c_n = n", "d = 10, c_n = √n", "d = 10, c_n = n"]


def against_refits() -> None:
    def rows() -> Iterator[list[str]]:
        for name, s in PEERED:
            times = [data.against_peer(name, s, c_n) for data, c_n in settings()]
            cells = [f"{peer / ours:.0f}× ({ours * 1e3:.0f} ms)" for ours, peer in times]
            yield [label(name, s), *cells, f"{gmean([peer / ours for ours, peer in times]):.0f}×"]

    table("Speed-up over refits, n = 1024", ["loss", *SETTINGS, "geometric mean"], rows())


def squared() -> None:
    def measure(data: Data, c_n: float) -> list[str]:
        n = len(data.x)
        copies = [np.asfortranarray(data.gram + n / c_n * np.eye(n)) for _ in range(3)]
        design, model = Design.from_gram(data.gram), RidgeCV(alphas=[n / c_n], fit_intercept=False)
        in_study = partial(solve, design, data.targets, make_loss("squared"))

        def floor() -> None:
            factor, _ = lapack.dpotrf(copies.pop(), lower=True, overwrite_a=True, clean=False)
            lapack.dtrtri(factor, lower=True, overwrite_c=True)

        ours, bare, peer, one, twenty = in_turns(
            partial(data.run, "squared", 2, c_n),
            floor,
            lambda: model.fit(data.factor(), data.targets),
            partial(in_study, [c_n / n]),
            partial(in_study, list(c_n / n * np.geomspace(0.1, 10, 20))),
        )
        return [f"{ours * 1e3:.1f} ms", f"{ours / bare:.2f}", f"{peer / ours:.1f}×", f"{twenty / one:.1f}"]

    header = ["setting", "time", "over `potrf` + `trtri`", "speed-up over `RidgeCV`", "20 weights over one"]
    rows = ([name, *measure(*setting)] for name, setting in zip(SETTINGS, settings(), strict=True))
    table("Squared loss, n = 1024", header, rows)


def in_gemms(title: str, header: list[str], cases: list, losses: list, repeats: int = 3) -> None:
    rows = (
        [label(name, s), *(f"{data.ours(name, s, c_n, repeats) / data.gemm:.2f}" for data, c_n in cases)]
        for name, s in losses
    )
    table(f"{title}, in GEMMs of {cases[0][0].gemm * 1e3:.0f} ms", ["loss", *header], rows)


def other_losses() -> None:
    in_gemms("Other losses, n = 1024", SETTINGS, settings(), OTHERS)


def hard_settings(n: int = 1024) -> list[tuple[Data, float]]:
    rows = Data.resampled(n)
    return [(Data.cube(n, 2), 10 * n), (Data.cube(n, 10), 10 * n), (rows, n), (rows, 10 * n)]


HARD_SETTINGS = ["d = 2, c_n = 10n", "d = 10, c_n = 10n", "resampled table, c_n = n", "the same, c_n = 10n"]


def cliffs() -> None:
    in_gemms("Large weights and repeated rows, n = 1024", HARD_SETTINGS, hard_settings(), EVERY, repeats=2)


def small() -> None:
    def microseconds(data: Data, name: str, s: float) -> str:
        design, loss, y = Design.from_kernel(data.kernel, data.x), make_loss(name, s), data.y(name)
        return f"{seconds(lambda: solve(design, y, loss, [1.0]), 30) * 1e6:.0f}"

    samples = [Data.cube(n, d) for n in (16, 64) for d in (2, 10)]
    header = ["loss", *(f"n = {len(data.x)}, d = {data.x.shape[1]}" for data in samples)]
    rows = ([label(*loss), *(microseconds(data, *loss) for data in samples)] for loss in EVERY)
    table("Small samples at c_n = n, in µs for one `solve`", header, rows)


def traced(task: Callable[[], object]) -> int:
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def memory() -> None:
    cases = settings()[1::2]
    rows = (
        [label(*loss), *(f"{traced(partial(d.run, *loss, c_n)) / d.gram.nbytes:.1f}" for d, c_n in cases)]
        for loss in EVERY
    )
    table("Peak memory besides G, n = 1024, in n × n matrices", ["loss", *SETTINGS[1::2]], rows)


def against_release() -> None:
    def from_matrix(setting, name, s):
        from solver import hard_settings, settings

        data, c_n = (settings() + hard_settings())[setting]
        data.run(name, s, c_n)
        return lambda: data.run(name, s, c_n).last_fold_alpha

    def from_inputs(n, d, name, s):
        from solver import Data, Design, make_loss, solve

        data, loss = Data.cube(n, d), make_loss(name, s)
        design, y = Design.from_kernel(data.kernel, data.x), data.y(name)
        return lambda: [solve(design, y, loss, [1.0])[0].last_fold_alpha for _ in range(10)]

    def peak(d, name, s):
        from solver import Data, traced

        data = Data.cube(1024, d)
        data.run(name, s, 1024)
        return traced(lambda: data.run(name, s, 1024).last_fold_alpha)

    def ratios(name: str, s: float) -> Iterator[float]:
        pairs = [compare(from_matrix, setting, name, s) for setting in range(8)]
        pairs += [compare(from_inputs, n, d, name, s) for n, d in sizes]
        yield from (now.seconds / release.seconds for now, release in pairs)
        for d in (2, 10):
            yield version(False).prepare(peak, d, name, s) / version(True).prepare(peak, d, name, s)

    sizes = [(n, d) for n in (16, 64) for d in (2, 10)]
    header = ["loss", *SETTINGS, *HARD_SETTINGS, *(f"n = {n}, d = {d}" for n, d in sizes)]
    rows = ([label(*loss), *(f"{ratio:.2f}" for ratio in ratios(*loss))] for loss in EVERY)
    title = "Time and memory over the release's, with the last fold; n = 1024 unless stated"
    table(title, [*header, "memory, d = 2", "memory, d = 10"], rows)


def large() -> None:
    def from_matrix(d, name, s):
        from solver import Data

        Data.cube(256, d).run(name, s, 256)
        data = Data.cube(4096, d)
        return lambda: data.run(name, s, 4096).last_fold_alpha

    rows = ([label(*loss), *(beside_release(from_matrix, d, *loss) for d in (2, 10))] for loss in EVERY)
    table("n = 4096, and over the release", ["loss", *SETTINGS[1::2]], rows)


def beside_release(task: Callable, *arguments: object) -> str:
    restart()
    now, release = compare(task, *arguments)
    time_ratio, memory_ratio = np.divide(now, release)
    return f"{now.seconds:.2f} s ({time_ratio:.2f}), {now.peak_gb:.2f} GB ({memory_ratio:.2f})"


def atoms(n: int) -> Data:
    data = Data.cube(n, 1, Delta())
    data.x = np.floor(50 * data.x)
    return data


LOW_RANK = {
    "exp(ab)": partial(Data.cube, d=1, kernel=ExponentialKernel()),
    "Gaussian, d = 1": partial(Data.cube, d=1),
    "Gaussian, d = 2": partial(Data.cube, d=2),
    "100 atoms": atoms,
    "resampled table": Data.resampled,
}


def low_rank() -> None:
    def from_inputs(title, name, n):
        from solver import LOW_RANK, Data, Design, make_loss, solve

        Data.cube(256, 10).run("logistic", 1, 256)  # so that both versions hold numba's compiler
        data, loss = LOW_RANK[title](n), make_loss(name)
        return lambda: solve(Design.from_kernel(data.kernel, data.x), data.y(name), loss, [1.0])[0].loo_error

    jobs = [("squared", 100_000), ("squared", 1_000_000), ("logistic", 20_000), ("hinge", 20_000)]
    rows = ([title, *(beside_release(from_inputs, title, *job) for job in jobs)] for title in LOW_RANK)
    header = ["kernel", *(f"`{name}`, n = {n:,}" for name, n in jobs)]
    table("From the inputs, at c_n = n, and over the release", header, rows)


SECTIONS = {
    section.__name__: section
    for section in (
        against_refits,
        squared,
        other_losses,
        cliffs,
        small,
        memory,
        against_release,
        low_rank,
        large,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    chosen = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(chosen) - SECTIONS.keys():
        parser.error(f"unknown section {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        for loss in EVERY:  # compile, or load from the cache
            Data.cube(256, 10).run(*loss, 256)
        for name in chosen:
            SECTIONS[name]()


if __name__ == "__main__":
    main()
