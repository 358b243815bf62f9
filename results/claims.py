"""The papers' claims: for each, the curves that test it, its figures, and how to read them."""

from collections.abc import Callable
from dataclasses import dataclass

import side_tables
from findings import Finding
from side_tables import LIPSCHITZ_LOSSES, TAILS


@dataclass(frozen=True)
class Figure:
    study: str
    name: str
    plot: str  # a function of oneout.plots
    options: dict


@dataclass(frozen=True)
class Claim:
    slug: str
    title: str
    text: str
    findings: list[Finding]
    figures: list[Figure]
    extra: Callable[[], str] = str

    @property
    def studies(self) -> list[str]:
        return list(dict.fromkeys(item.study for item in (*self.findings, *self.figures)))


NOISY = {"count": "round(sqrt(n))", "noise": 0.5, "c_n": "sqrt(n)"}
CLEAN = {"count": "n", "noise": 0, "c_n": "n"}
WORST_CASE = Claim(
    "worst-case",
    "The worst-case rates",
    "Least squares converges like n^(−1/2) at c_n = √n, and like 1/n at c_n = n when there is no noise. On "
    "atoms, whose number grows with n, neither can be improved.",
    [
        Finding("√n atoms, c_n = √n", "worst-case", NOISY, -0.5, "least_squares_oracle", sharp=True),
        Finding("n atoms, no noise, c_n = n", "worst-case", CLEAN, -1, "least_squares_oracle", sharp=True),
    ],
    [
        Figure("worst-case", "noisy", "learning_curves", NOISY | {"bounds": "least_squares_oracle"}),
        Figure("worst-case", "noise-free", "bound_chain", CLEAN),
    ],
)

ORACLES = {"squared": "least_squares_oracle", "absolute": "lipschitz_oracle", "logistic": "lipschitz_oracle"}
SMOOTH = {"squared": "2*n^0.8", "absolute": "n^0.8", "logistic": "4*n^0.8"}
SPLINES = Claim(
    "splines",
    "Spline rates",
    "The second paper proves these rates for a ball and a smooth loss; they carry over by reading λ as "
    "1/c_n, and to the absolute loss by analogy. With smoothness r and c_n ∝ n^(2r/(2r+1)), the excess "
    "risk falls like n^(−2r/(2r+1)). The first paper's oracle bounds cannot see this: at these c_n their "
    "own excess falls only like c_n/n.",
    [
        *(
            Finding(f"r = 1, {loss}", "spline-rough", {"loss": loss}, -2 / 3, bound, sharp=True)
            for loss, bound in ORACLES.items()
        ),
        *(
            Finding(
                f"r = 2, {loss}", "spline-smooth", {"loss": loss, "c_n": c_n}, -0.8, ORACLES[loss], sharp=True
            )
            for loss, c_n in SMOOTH.items()
        ),
    ],
    [
        Figure("spline-rough", "rates", "learning_curves", {}),
        Figure("spline-smooth", "rates", "learning_curves", {"c_n": "2*n^0.8"}),
    ],
)


EXPONENTS = Claim(
    "exponents",
    "The exponent s, and heavy tails",
    "At its best c_n, Corollary 5.1 promises n^(−1/2) for s ≤ 2 and n^(−1/s) beyond, and asks more of the "
    "tails as s grows. The problem is linear in five dimensions; heavy tails are Student's with 5 degrees "
    "of freedom. Heavy noise at s ≥ 3 gives erratic means: their spike is a single outlier in a single draw.",
    [
        Finding(
            f"s = {s}, {name}",
            "exponents",
            {"s": s, "c_n": "n^min(1/2, 1/s)", **tails},
            -min(0.5, 1 / s) if s in promised else None,
            "power_oracle",
        )
        for (name, tails), promised in zip(TAILS.items(), ((1, 1.5, 2, 3, 4), (1, 1.5, 2), (1,)), strict=True)
        for s in ((1, 1.5, 2, 3, 4) if name == "light tails" else (1, 2, 4))
    ],
    [
        Figure(
            "exponents", name.replace(" ", "-"), "learning_curves", tails | {"c_n": "n", "predicted": False}
        )
        for name, tails in TAILS.items()
    ],
    side_tables.robustness,
)


LIPSCHITZ = Claim(
    "lipschitz",
    "Lipschitz losses and the exponential loss",
    "The LOO error exceeds the training error by at most 1/(λn), where stability analysis gives 1/√(λ²n). "
    "If H holds the reference predictor, c_n = √n then gives an excess of n^(−1/2). It does not hold that "
    "of the two hinge-like losses, and the exponential loss's bound grows at this c_n, so no rate is "
    "promised for those three. The logistic loss falls more slowly than promised, and so does its bound: "
    "the reference predictor has ‖p‖² = 36, which c_n does not reach on this grid.",
    [
        *(
            Finding(
                f"{loss}, c_n = √n",
                "lipschitz",
                {"loss": loss, "c_n": "sqrt(n)"},
                -0.5 if loss in LIPSCHITZ_LOSSES[:3] else None,
                "exponential_oracle" if loss == "exponential" else "lipschitz_oracle",
            )
            for loss in (*LIPSCHITZ_LOSSES, "exponential")
        ),
        *(
            Finding(
                f"E Z − E T, {loss}, c_n = √n",
                "lipschitz",
                {"loss": loss, "c_n": "sqrt(n)"},
                -0.5,
                "lipschitz_expected_gap",
                "optimism",
            )
            for loss in ("absolute", "hinge")
        ),
    ],
    [
        Figure("lipschitz", "rates", "learning_curves", {"c_n": "sqrt(n)", "predicted": False}),
        Figure("lipschitz", "chain", "bound_chain", {"loss": "absolute", "c_n": "sqrt(n)"}),
    ],
    side_tables.against_stability,
)

GROWTH = {"n^(1/4)": 0.25, "sqrt(n)": 0.5, "n^(3/4)": 0.75, "n": 1.0}
VARIANCE = Claim(
    "variance",
    "The variance of the LOO error",
    "Corollary 4.2 bounds Var Z by about c_n²/n, which stops falling once c_n reaches √n. The Efron–Stein "
    "inequality is the first step of that proof, and is measured here with exact leave-two-out fits.",
    [
        *(
            Finding(
                f"Var Z, hinge, c_n = {c_n}",
                "variance",
                {"loss": "hinge", "c_n": c_n},
                2 * power - 1,
                "lipschitz_variance",
                "loo_variance",
            )
            for c_n, power in GROWTH.items()
        ),
        *(
            Finding(
                f"Var Z, {loss}, c_n = {c_n}",
                "efron-stein",
                {"loss": loss, "c_n": c_n},
                2 * GROWTH[c_n] - 1,
                "efron_stein_variance",
                "loo_variance",
            )
            for loss, c_n in (("logistic", "sqrt(n)"), ("hinge", "n"))
        ),
    ],
    [
        Figure("variance", "hinge", "variance", {"loss": "hinge", "bounds": "lipschitz_variance"}),
        Figure("efron-stein", "efron-stein", "variance", {"bounds": "efron_stein_variance"}),
    ],
)


SVM = Claim(
    "svm",
    "Support vector machines",
    "On separable data the hinge risk falls like 1/n, at fixed C as for the hard margin, and it caps the "
    "true misclassification rate. With noisy labels, the bounds converge only if c_n grows slowly enough. "
    "At c_n = √n with a margin, the risk and its bound both still fall more slowly than their limit.",
    [
        Finding(
            "soft margin, noisy labels, c_n = √n",
            "lipschitz",
            {"loss": "hinge", "c_n": "sqrt(n)"},
            None,
            "svm_oracle",
        ),
        Finding(
            "risk, margin 0.2, c_n = √n",
            "svm-separable",
            {"c_n": "sqrt(n)", "margin": 0.2},
            -0.5,
            "svm_oracle",
            "risk",
        ),
        Finding(
            "risk, margin 0.2, fixed C = 1",
            "svm-separable",
            {"c_n": "n", "margin": 0.2},
            -1,
            "svm_separable",
            "risk",
        ),
        Finding(
            "risk, margin 0.2, hard-margin machine",
            "svm-separable",
            {"c_n": "inf", "margin": 0.2},
            -1,
            "hard_margin_loo",
            "risk",
        ),
        Finding(
            "true misclassification rate, margin 0.2, C = 1",
            "svm-separable",
            {"c_n": "n", "margin": 0.2},
            -1,
            None,
            "misclassification_risk",
        ),
        Finding(
            "the same with no margin",
            "svm-separable",
            {"c_n": "n", "margin": 0},
            None,
            None,
            "misclassification_risk",
        ),
        Finding(
            "the same for the hard-margin machine",
            "svm-separable",
            {"c_n": "inf", "margin": 0},
            None,
            None,
            "misclassification_risk",
        ),
        Finding(
            "s = 4, c_n = n^(1/4)",
            "svm-growth",
            {"loss": "hinge", "s": 4, "c_n": "n^(1/4)"},
            -0.25,
            "power_oracle",
        ),
        Finding(
            "s = 4, c_n = n^(3/4)",
            "svm-growth",
            {"loss": "hinge", "s": 4, "c_n": "n^(3/4)"},
            None,
            "power_oracle",
        ),
        Finding(
            "exponential, c_n = (ln n)²/32",
            "svm-growth",
            {"loss": "exponential", "c_n": "log(n)^2/32"},
            None,
            "exponential_oracle",
        ),
        Finding(
            "exponential, c_n = √n",
            "svm-growth",
            {"loss": "exponential", "c_n": "sqrt(n)"},
            None,
            "exponential_oracle",
        ),
    ],
    [
        Figure("svm-separable", "risk", "learning_curves", {"quantity": "risk", "margin": 0.2}),
        Figure("svm-separable", "chain", "bound_chain", {"c_n": "n", "margin": 0.2}),
        Figure(
            "svm-growth",
            "growth",
            "learning_curves",
            {"loss": "hinge", "s": 4, "bounds": "power_oracle", "predicted": False},
        ),
    ],
    side_tables.growing_bounds,
)

APPROXIMATION = Claim(
    "approximation",
    "Approximation and universal learning",
    "With n kernel terms, the s-th power of the L_s error is at most of order n^(−s/2) for s ≤ 2, and 1/n "
    "beyond. And a universal kernel learns a continuous target outside H if c_n → ∞ and c_n = o(n), at no "
    "promised rate. At s = 4 the prescribed c_n is small, and the slope nears −1 only at the largest n.",
    [
        *(
            Finding(
                f"LOO error of n kernel terms, s = {s}",
                "approximation",
                {"s": s},
                -min(s, 2) / 2,
                "approximation_rate",
                "loo_error",
            )
            for s in (1, 1.5, 2, 4)
        ),
        *(
            Finding(
                f"cusp, {kernel} kernel, c_n = n^(3/4)",
                "universal",
                {"kernel": kernel, "c_n": "n^(3/4)"},
                None,
                "least_squares_oracle",
            )
            for kernel in ("gaussian", "laplacian")
        ),
    ],
    [
        Figure(
            "approximation",
            "bound",
            "learning_curves",
            {"quantity": "loo_error", "bounds": "approximation_rate", "predicted": False},
        ),
        Figure("universal", "rates", "learning_curves", {}),
    ],
)

BALLS = [
    ("√n atoms", "dimension-worst", {"loss": "squared"}, -0.5, "worst_case_rate"),
    ("d = 5", "dimension-finite", {"loss": "squared"}, -1, "finite_dimension_rate"),
    ("d = 5", "dimension-finite", {"loss": "logistic"}, -1, "finite_dimension_rate"),
    ("spline, r = 1", "dimension-spline", {"loss": "squared", "smoothness": 1}, -2 / 3, "spline_rate"),
    ("spline, r = 2", "dimension-spline", {"loss": "squared", "smoothness": 2}, -0.8, "spline_rate"),
    ("spline, r = 2", "dimension-spline", {"loss": "logistic", "smoothness": 2}, -0.8, "spline_rate"),
    ("exponential kernel", "dimension-exponential", {"loss": "squared"}, -1, "exponential_kernel_rate"),
    ("exponential kernel", "dimension-exponential", {"loss": "logistic"}, -1, "exponential_kernel_rate"),
]
IN_BALLS = [Finding(f"{name}, {cell['loss']}", study, cell, *rest) for name, study, cell, *rest in BALLS]


DIMENSION = Claim(
    "dimension",
    "Effective dimension",
    "The second paper's rates for the empirical minimiser over the unit ball, at 95% confidence. That of the "
    "exponential kernel is 1/n up to a factor ln n / ln ln n, which the predicted slope leaves out. The "
    "splines' series is cut at 96 frequencies, which is why D_λ levels off for r = 1.",
    IN_BALLS,
    [
        Figure("dimension-spline", "dimension", "effective_dimension", {}),
        Figure("dimension-spline", "chain", "bound_chain", {"loss": "squared", "smoothness": 2}),
        Figure("dimension-exponential", "dimension", "effective_dimension", {}),
    ],
    lambda: side_tables.first_words(IN_BALLS),
)


REAL = Claim(
    "real-data",
    "Real data",
    "The rows of each table are the population, so true risks are exact. Draws are with replacement: this "
    "is not cross-validation of the table. The reference predictor knows every row, so the excess is the "
    "whole risk, and no rate is promised. The data's [sources and licences](../studies/data/README.md) are "
    "given with it.",
    [
        Finding(f"{study}, {loss}, c_n = √n", study, {"loss": loss, "c_n": "sqrt(n)"}, None, bound)
        for study in ("penguins", "breast-cancer")
        for loss, bound in (
            ("squared", "least_squares_oracle"),
            ("hinge", "svm_oracle"),
            ("logistic", "lipschitz_oracle"),
        )
    ],
    [
        Figure(study, "chain", "bound_chain", {"loss": "hinge", "c_n": "sqrt(n)"})
        for study in ("penguins", "breast-cancer")
    ],
    side_tables.error_rates,
)

CLAIMS = [WORST_CASE, SPLINES, EXPONENTS, LIPSCHITZ, VARIANCE, SVM, APPROXIMATION, DIMENSION, REAL]
