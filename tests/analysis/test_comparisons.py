import numpy as np
import pytest
from scipy import stats

import oneout
from oneout.analysis.comparisons import _best

A, B = {"c_n": "8"}, {"c_n": "9"}


@pytest.fixture(scope="module")
def folder(client, tmp_path_factory):
    study = {
        "seed": 1,
        "draws": 40,
        "bounds": [],
        "problem": {"name": "atoms", "count": 4},
        "grid": {"loss": "squared", "c_n": [0.1, 8, 9, "n/2", 1000], "n": [16, 64]},
    }
    oneout.run(study, path := tmp_path_factory.mktemp("schedules"), client=client)
    return path


def draws_at(folder, **labels):
    return oneout.open_draws(folder).excess_risk.sel(labels).compute(scheduler="synchronous").values.squeeze()


def test_a_difference_is_the_paired_t_interval(folder):
    found = oneout.paired_difference(folder, A, {"c_n": 9.0}).sel(n=64).squeeze()
    a, b = draws_at(folder, n=64, **A), draws_at(folder, n=64, **B)
    assert [found.difference_low, found.difference_high] == pytest.approx(
        stats.ttest_rel(a, b).confidence_interval()
    )
    assert found.difference_se < 0.3 * np.hypot(stats.sem(a), stats.sem(b))
    assert found.pairs == 40


def test_a_loss_with_one_exponent_needs_no_s(run, tmp_path):
    grid = {"loss": ["squared", "huber"], "c_n": 4, "n": 8}
    means = run({"name": "atoms"}, grid, bounds=[]).loo_error_mean.sum(["s", "c_n", "n"])
    found = oneout.paired_difference(tmp_path / "run", {"loss": "squared"}, {"loss": "huber"}, "loo_error")
    assert found.difference.item() == pytest.approx(means.sel(loss="squared") - means.sel(loss="huber"))
    with pytest.raises(oneout.Refused, match="its own s"):
        oneout.paired_difference(tmp_path / "run", {"loss": "squared", "s": 1}, {"loss": "huber"})


def test_heavy_tails_leave_no_interval_and_no_loser(run, tmp_path):
    problem = {"name": "atoms", "noise_law": "student_t", "noise_df": 3}
    run(problem, {"loss": "squared", "c_n": [8, 9], "n": 8}, bounds=[])
    found = oneout.paired_difference(tmp_path / "run", A, B).squeeze()
    assert np.isfinite(found.difference) and np.isnan(found.difference_se)
    assert "heavy tails" in found.reason.item()
    assert oneout.best_c_n(tmp_path / "run").tied.all()


@pytest.mark.parametrize(
    ("a", "message"),
    [({"c_n": "n/3"}, "Did you mean 'n/2'"), ({"cn": 8}, "Did you mean 'c_n'"), ({"n": [16]}, "no label")],
)
def test_unknown_labels_are_refused(folder, a, message):
    with pytest.raises(oneout.Refused, match=message):
        oneout.paired_difference(folder, a, B)


def test_arguments_of_the_wrong_type_are_refused(folder):
    with pytest.raises(oneout.Refused, match="dict of labels"):
        oneout.paired_difference(folder, "n", "sqrt(n)")
    with pytest.raises(oneout.Refused, match="DataArray is not a summary"):
        oneout.fit_rates(oneout.open_summary(folder).risk_mean)


def test_the_best_its_ties_and_its_held_out_mean(folder):
    best, draws = oneout.best_c_n(folder).sel(n=16).squeeze(), draws_at(folder, n=16)
    assert best.best == best.c_n[draws.mean(axis=1).argmin()]
    assert best.best_mean == pytest.approx(draws.mean(axis=1).min())
    assert best.held_out_mean == pytest.approx(draws[draws[:, ::2].mean(axis=1).argmin(), 1::2].mean())
    assert best.tied.sel(c_n=best.best.item()) and not best.tied.sel(c_n="0.1")
    assert best.tied.sel(c_n="8") == best.tied.sel(c_n="n/2")  # the same machine at this n
    assert not best.at_edge


def test_a_summary_alone_finds_more_ties(folder):
    paired, unpaired = oneout.best_c_n(folder), oneout.best_c_n(oneout.open_summary(folder))
    assert (paired.best == unpaired.best).all()
    assert unpaired.tied.sum() > paired.tied.sum()
    assert unpaired.held_out_mean.isnull().all()


def test_among_equals_the_lowest_mean_is_biased_and_the_held_out_mean_is_not():
    rng, each = np.random.default_rng(1), np.ones(6)
    found = [
        _best(each, d.mean(axis=1), stats.sem(d, axis=1), 40 * each, 0 * each, np.inf * each, d)
        for d in rng.normal(size=(300, 6, 40))
    ]
    _, _, lowest, _, held_out, *_, tied = map(np.array, zip(*found, strict=True))
    assert lowest.mean() < -10 * stats.sem(lowest)
    assert abs(held_out.mean()) < 3 * stats.sem(held_out)
    assert tied.mean() > 0.94


def test_radii_are_ranked_by_risk_since_each_has_its_own_reference(run):
    summary = run({"name": "linear"}, {"loss": "squared", "radius": [0.05, 1], "n": 200}, bounds=[])
    assert summary.excess_risk_mean.squeeze().values.argmin() == 0
    assert oneout.best_c_n(summary).best_value == 1
    with pytest.raises(oneout.Refused, match="own reference"):
        oneout.best_c_n(summary, "excess_risk")
