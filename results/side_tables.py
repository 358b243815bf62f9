"""What a claim's page shows beside its slopes."""

import numpy as np
from findings import Finding, summary_of, table, times

TAILS = {
    "light tails": {"inputs": "bounded", "noise_law": "gaussian"},
    "heavy noise": {"inputs": "bounded", "noise_law": "student_t"},
    "heavy inputs": {"inputs": "student_t", "noise_law": "gaussian"},
}
LIPSCHITZ_LOSSES = ("absolute", "huber", "logistic", "hinge", "modified_huber")


def robustness() -> str:
    last = summary_of("exponents").squeeze().isel(n=-1).sel(c_n="n")
    relative = last.excess_risk_mean / last.reference_risk
    rows = [
        [f"{s:g}", *(f"{relative.sel(s=s, **tails).item():.2%}" for tails in TAILS.values())]
        for s in last.s.values
    ]
    return (
        f"Excess risk as a share of the reference risk, at c_n = n = {last.n.item():,}. With heavy tails "
        "and s ≥ 3 these means have no standard error.\n\n" + table(["s", *TAILS], rows)
    )


def against_stability() -> str:
    last = summary_of("lipschitz").squeeze().isel(n=-1).sel(c_n="sqrt(n)")
    c, n = last.c_value.item(), last.n.item()
    gaps = {loss: last.optimism_mean.sel(loss=loss).item() for loss in LIPSCHITZ_LOSSES}
    rows = [
        [loss, f"{gap:.2g}", times(c / n / gap), times(c / np.sqrt(n) / gap)] for loss, gap in gaps.items()
    ]
    return (
        f"E Z − E T at n = {n:,} and c_n = 1/λ = √n, against the paper's term and that of stability "
        "analysis, each with constant 1. At this c_n the second does not fall at all.\n\n"
        + table(["loss", "E Z − E T", "1/(λn) ÷ that", "1/√(λ²n) ÷ that"], rows)
    )


def growing_bounds() -> str:
    summary, rows = summary_of("svm-growth"), []
    for loss, s in (("hinge", 2), ("hinge", 3), ("hinge", 4), ("exponential", 1)):
        cells = summary.sel(loss=loss, s=s, bound="power_oracle" if loss == "hinge" else "exponential_oracle")
        excess = cells.bound_rhs - cells.reference_risk
        rows.append([f"{loss}, s = {s}", *map(times, (excess.isel(n=-1) / excess.isel(n=0)).values)])
    first, last = summary.n.values[[0, -1]]
    return (
        f"How the oracle bound's excess changes from n = {first} to {last:,}, for each c_n. It tends to 0 "
        "only if c_n = o(n^(2/s)), or for the exponential loss if c_n stays below about (ln n)²/8.\n\n"
        + table(["loss", *(f"`{c_n}`" for c_n in summary.c_n.values)], rows)
    )


def _first_word(finding: Finding, bound: str) -> str:
    curve = finding.curve.sel(bound=bound)
    ratio, n = (curve.bound_rhs / (curve.zero_risk - curve.reference_risk)).values, curve.n.values
    if (ratio < 1).any():
        return f"{n[ratio < 1][0]:,}"
    slope = np.polyfit(np.log(n[-3:]), np.log(ratio[-3:]), 1)[0]
    return f"about {float(f'{n[-1] * ratio[-1] ** (-1 / slope):.1g}'):,.0f}" if slope < -0.1 else "never"


def first_words(findings: list[Finding]) -> str:
    general = ["effective_dimension_excess", "effective_dimension_diameter", "worst_case_rate"]
    rows = [[each.text, *(_first_word(each, bound) for bound in (*general, each.bound))] for each in findings]
    return (
        "The first n of the grid at which each bound says more than p = 0 does. Past the grid, it is "
        "extrapolated from the last three n. On √n atoms the risk of p = 0 falls as fast as the bounds.\n\n"
        + table(["problem", *(f"`{bound}`" for bound in general), "its own rate"], rows)
    )


def error_rates() -> str:
    rows = []
    for study in ("penguins", "breast-cancer"):
        for loss in ("hinge", "logistic"):
            last = Finding("", study, {"loss": loss, "c_n": "n"}).curve.isel(n=-1)
            names = ("loo_misclassification", "misclassification_risk")
            rows.append(
                [
                    study,
                    loss,
                    *(f"{last[f'{q}_mean'].item():.2%} ± {last[f'{q}_se'].item():.2%}" for q in names),
                ]
            )
    heading = f"Misclassification at c_n = n = {last.n.item()}, with standard errors.\n\n"
    return heading + table(["data", "loss", "LOO", "true"], rows)
