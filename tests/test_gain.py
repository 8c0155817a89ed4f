"""The gain of a threshold, against closed forms and the truth of a simulation."""

import numpy as np
import pytest
from scipy import integrate, stats

import jaxposi as jp
from bench.truth import scenarios
from jaxposi.inference.risks import evaluation

CUTS = np.array([-1.0, 0.0, 0.7, 2.5])


def gain_above(cut, mean, sd, se, cost):
    """E[(β - cost) 1(z ≥ cut)] for a normal β."""
    spread = np.hypot(sd, se)
    x = (cut * se - mean) / spread
    return (mean - cost) * stats.norm.sf(x) + sd**2 / spread * stats.norm.pdf(x)


@pytest.mark.parametrize("units", ["effect", "z"])
def test_the_gain_under_a_normal_prior_is_in_the_effects_units(units):
    unit = 0.5 if units == "z" else 1.0
    prior = jp.NormalMixture([1.0], [1.5 / unit], [-0.4 / unit], units=units)
    above, below = (gain_above(CUTS, mean, 1.5, 0.5, 0.3) for mean in (-0.4, 0.4))
    for rule, expected in (jp.Above(CUTS), above), (jp.Below(-CUTS), below), (CUTS[1:], (above + below)[1:]):
        found = jp.risk(rule, prior, 0.5, kind="random", cost=0.3, loss="gain")
        np.testing.assert_allclose(-found.total, expected, atol=1e-8)
    assert found.to_frame()["threshold"].tolist() == CUTS[1:].tolist()


@pytest.mark.parametrize("family", [jp.NormalMixture, jp.LaplaceMixture])
def test_a_gain_that_cancels_needs_no_nodes_of_its_own(family, monkeypatch):
    """Under the fixed kind the selected effects have the prior's law, here with a mean of zero."""
    monkeypatch.delattr(evaluation, "map_with_prior")
    found = jp.risk(
        jp.Above(np.linspace(-8, 8, 500)), family([0.9, 0.1], [0.2, 2]), kind="fixed", loss="gain"
    )
    np.testing.assert_allclose(found.estimation_error, 0, atol=1e-9)


def test_the_fixed_kind_weighs_the_selected_by_its_own_joint_density():
    prior, law = jp.LaplaceMixture([1.0], [1.0], [0.3]), stats.laplace(0.3)

    def mean(function):
        return sum(
            integrate.quad(lambda x: law.pdf(x) * function(x), *ends)[0] for ends in ((-30, 0.3), (0.3, 30))
        )

    found = jp.risk(jp.Above(1.0), prior, kind="fixed", cost=0.1, loss="gain")
    assert -found.total == pytest.approx(mean(lambda x: stats.norm.sf(1 - x)) * (0.3 - 0.1), abs=1e-8)


@pytest.mark.parametrize("side", ["above", "below"])
def test_the_best_threshold_is_where_the_posterior_mean_meets_the_cost(side):
    sign = 1 if side == "above" else -1

    def best(cost, se=0.5):
        prior = jp.NormalMixture([1.0], [1.5], [-0.4 * sign])
        return sign * jp.tune(prior, se, kind="random", cost=cost, side=side, loss="gain").threshold

    kept = 0.9
    assert best(0.3) == pytest.approx((-0.4 + 0.7 / kept) / 0.5, abs=1e-6)


def test_a_threshold_tuned_on_a_fitted_prior_earns_nearly_the_most_in_any_units():
    truth, shares = jp.NormalMixture([0.9, 0.07, 0.03], [0.3, 0.5, 1.2], [-0.2, 0.8, 3.0]), []
    for seed in range(4):
        b, se = scenarios.lifts(np.random.default_rng(seed)).to_numpy().T[:2]
        cut, other = (
            jp.tune(
                jp.fit(b * unit, se * unit),
                se * unit,
                kind="random",
                cost=0.3 * unit,
                side="above",
                loss="gain",
            ).threshold
            for unit in (1, 1e-3)
        )
        cuts = np.append(cut, np.linspace(0, 4, 201))[:, None, None]
        gains = (gain_above(cuts, truth.locs, truth.scales, se[:, None], 0.3) @ truth.weights).mean(1)
        assert other == pytest.approx(cut, abs=1e-4)
        shares.append(gains[0] / gains.max())
    assert min(shares) >= 0.98


def test_a_cost_that_no_effect_repays_selects_nothing():
    tuned = jp.tune(jp.NormalMixture([1.0], [1.0]), kind="random", cost=10.0, side="above", loss="gain")
    assert (tuned.threshold, tuned.risk.total) == (np.inf, 0)


def test_an_unknown_loss_is_refused():
    with pytest.raises(ValueError, match="'squared' or 'gain'"):
        jp.risk(1.0, jp.NormalMixture([1.0], [1.0]), kind="random", loss="profit")
