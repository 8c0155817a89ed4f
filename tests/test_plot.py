"""The plots: what they draw is read back from the Axes and compared with closed forms."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import jaxposi as jp
from jaxposi import plot
from jaxposi.inference.regression.table import CoefficientTable
from jaxposi.interfaces.plots.thinning import one_per_cell

# Two components, as in the other tests, so that they share compiled programs.
NORMAL = jp.NormalMixture([0.5, 0.5], [1.0, 1.0])
SPIKE = jp.NormalMixture([0.8, 0.2], [0.0, 2.0])


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax, label):
    (artist,) = (artist for artist in ax.get_children() if str(artist.get_label()).startswith(label))
    return artist


def test_mean_of_the_two_students(ax):
    assert plot.posterior_mean(jp.Above(0.0), NORMAL, b=[-1, 1, 2], ax=ax) is ax
    np.testing.assert_allclose(drawn(ax, "random").get_ydata(), [-0.5, 0.5, 1])
    selected, missed = (line.get_ydata() for line in ax.lines[2:])
    np.testing.assert_allclose(selected[:2], [np.nan, 0.0903286], atol=1e-7)
    np.testing.assert_allclose(missed, [-0.0903286, np.nan, np.nan], atol=1e-7)
    assert (drawn(ax, "not selected").get_x(), drawn(ax, "not selected").get_width()) == (-1, 1)


def test_variance_on_a_new_figure_from_jax_values():
    pyplot.switch_backend("agg")
    ax = plot.posterior_variance(jnp.array(2.0), NORMAL, se=2.0, kinds="random")
    pyplot.close(ax.figure)
    np.testing.assert_allclose(drawn(ax, "random").get_ydata(), 0.8)
    assert ax.get_xlim() == (-12, 12)


def test_density_and_point_mass_add_up(ax):
    plot.posterior_density(jp.posterior(2.5, 2.0, SPIKE, kind="random"), label="_$5 to $6", ax=ax)
    null, slab = 0.8 * stats.norm.pdf(2.5), 0.2 * stats.norm.pdf(2.5, 0, 5**0.5)
    x, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density, slab / (null + slab) * stats.norm.pdf(x, 2, 0.8**0.5), rtol=1e-7)
    name, mass = (text.get_text() for text in ax.get_legend().get_texts())
    assert name.endswith(r"_\$5 to \$6")
    assert mass == f"Pr(β = 0) = {null / (null + slab):.3g}"


def test_joint_density_is_blank_where_nothing_is_selected(ax):
    b, beta = np.array([-1.0, 1.0, 2.0]), np.array([[0.0], [1.0]])
    plot.joint_density(jp.Above(0.0), NORMAL, kind="fixed", b=b, beta=beta[:, 0], ax=ax)
    exact = stats.norm.pdf(beta) * stats.norm.pdf(b - beta) / stats.norm.cdf(beta)
    np.testing.assert_allclose(ax.collections[0].get_array().filled(0), exact * (b > 0))


def test_risk_parts_add_up_and_the_optimum_is_lowest(ax):
    plot.risk_curve(NORMAL, kind="random", cost=1.0, side="below", max_false_sign_rate=0.2, ax=ax)
    total, *parts, optimum = ax.lines
    np.testing.assert_allclose(sum(part.get_ydata() for part in parts), total.get_ydata())
    np.testing.assert_allclose(parts[2].get_ydata(), stats.norm.cdf(total.get_xdata() / 2**0.5), rtol=1e-7)
    # Selecting pays once the posterior mean, z / 2, has a square above the cost.
    np.testing.assert_allclose(optimum.get_xdata(), -2, atol=1e-6)
    assert optimum.get_ydata() <= total.get_ydata().min()
    assert drawn(ax, "false sign rate").get_paths()[0].vertices[:, 0].min() > -2


def test_shrinkage_leaves_out_bad_rows(ax):
    plot.shrinkage(jp.posterior([3.0, np.nan, 1.0], 2.0, NORMAL, kind="random"), level=0.9, ax=ax)
    np.testing.assert_allclose(drawn(ax, "selected").get_xydata(), [[3, 1.5]])
    np.testing.assert_allclose(drawn(ax, "not selected").get_xydata(), [[1, 0.5]])
    ends = np.array(drawn(ax, "90% interval").get_segments())[..., 1]
    np.testing.assert_allclose(ends.T, stats.norm.interval(0.9, [1.5, 0.5], 0.5**0.5))


def test_shrinkage_frames_scores_that_lie_far_from_zero(ax):
    plot.shrinkage(jp.posterior([497.0, 503.0], 0, jp.Affine(NORMAL, loc=500.0), kind="random"), ax=ax)
    assert min(*ax.get_xlim(), *ax.get_ylim()) > 490


def test_shrinkage_says_when_the_fixed_kind_selects_nothing(ax):
    plot.shrinkage(jp.posterior([1.0, 0.5], 2.0, NORMAL, kind="fixed"), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["no row has a result"]


def test_shrinkage_thins_a_large_table(ax):
    b = np.append(np.random.default_rng(0).normal(0, 2, 20_000), 15)
    plot.shrinkage(jp.posterior(b, 2.0, NORMAL, kind="random"), ax=ax)
    x, y = drawn(ax, "selected").get_data()
    assert len(x) < 1000
    assert x.max() == 15
    np.testing.assert_allclose(y, x / 2)
    assert 10 < len(drawn(ax, "95% interval (some rows)").get_segments()) <= 60


def test_thinning_leaves_a_neighbour_for_every_point():
    points = np.random.default_rng(0).standard_t(3, (2, 5000))
    kept = points[:, one_per_cell(50, *points)]
    gaps = abs(points[:, :, None] - kept[:, None]) / np.ptp(points, axis=1)[:, None, None]
    assert gaps.max(0).min(1).max() <= 1 / 49
    assert kept.shape[1] < 500


@pytest.mark.parametrize("cut", [None, 2.0])
def test_fitted_prior_predicts_the_mixture_over_standard_errors(ax, cut):
    z = np.r_[np.tile([2.5, -3.0], 200), 1e6, 2.1, np.nan]
    se = np.append(np.tile([1.0, 2.0], 201), 1.0)
    plot.fitted_prior(z * se, NORMAL, se, cut, ax=ax)
    x, predicted = drawn(ax, "predicted").get_data()
    spread, cut = np.sqrt([[2], [1.25]]), cut or 0
    exact = stats.norm.pdf(x, 0, spread) / (2 * stats.norm.sf(cut / spread)) * (abs(x) >= cut)
    np.testing.assert_allclose(predicted, exact.mean(0), rtol=1e-7)
    np.testing.assert_allclose(drawn(ax, "prior").get_ydata(), stats.norm.pdf(x, 0, [[1], [0.5]]).mean(0))
    heights, edges, _ = drawn(ax, "data (0.25% beyond").get_data()
    assert heights @ np.diff(edges) == pytest.approx(401 / 402)
    assert edges[-1] < 13


def test_fitted_prior_resolves_the_middle_of_a_heavy_tailed_table(ax):
    plot.fitted_prior(z := stats.t.ppf(np.linspace(0.001, 0.999, 1000), 2), NORMAL, ax=ax)
    heights, edges, _ = drawn(ax, "data").get_data()
    assert np.diff(edges)[abs(edges[1:]) < 1].max() < 0.5 and (heights[abs(edges[1:]) < z[-5]] > 0).all()


def test_fitted_prior_takes_a_threshold_for_each_row(ax):
    plot.fitted_prior([2.5, 3.5], NORMAL, selection=[2.0, 3.0], ax=ax)
    (x, predicted), cuts = drawn(ax, "predicted").get_data(), np.array([[2], [3]])
    exact = stats.norm.pdf(x, 0, 2**0.5) / (2 * stats.norm.sf(cuts / 2**0.5)) * (abs(x) >= cuts)
    np.testing.assert_allclose(predicted, exact.mean(0), rtol=1e-7)


def test_fitted_prior_keeps_one_sign_and_shows_a_cut_on_the_estimate(ax):
    random = np.random.default_rng(0)
    b, se = 1.3 + random.exponential(0.5, 500), np.resize([1.0, 2.0], 500)
    plot.fitted_prior(b, NORMAL, se, 1.3 / se, ax=ax)
    (x, predicted), spread = drawn(ax, "predicted").get_data(), np.sqrt([[2], [5]])
    exact = stats.norm.pdf(x, 0, spread) / stats.norm.sf(1.3 / spread) * (x >= 1.3)
    np.testing.assert_allclose(predicted, exact.mean(0), rtol=1e-7)
    edges = drawn(ax, "data").get_data()[1]
    assert edges[0] == 0 and np.isclose(edges, 1.3).any() and ax.get_xlabel() == "estimate b"


def test_ranking_orders_the_rows_by_their_own_priors(ax):
    prior = jp.Affine(NORMAL, loc=[0.0, 4.0, 0.0, 0.0])
    plot.ranking(jp.posterior([3.0, 1.0, np.nan, 2.0], 0, prior, kind="random"), list("abcd"), top=2, ax=ax)
    np.testing.assert_allclose(drawn(ax, "posterior mean").get_xdata(), [2.5, 1.5])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    assert ax.get_title() == "the first 2 of 3"


def test_gain_curve_peaks_where_the_mean_meets_the_cost(ax):
    plot.gain_curve(NORMAL, kind="random", cost=0.5, side="above", ax=ax)
    x, gain = drawn(ax, "gain").get_data()
    exact = stats.norm.pdf(x / 2**0.5) / 2**0.5 - 0.5 * stats.norm.sf(x / 2**0.5)
    np.testing.assert_allclose(gain, exact, atol=1e-7)
    assert drawn(ax, "optimum at 1").get_ydata()[0] == pytest.approx(gain.max(), abs=1e-3)


def test_coefficients_keeps_the_strongest_and_shows_names_as_text(ax):
    estimate = np.arange(40.0)
    columns = {"estimate": estimate, "se": np.full(40, 2.0), "post_mean": estimate / 2}
    for half, prefix in enumerate(["naive", "post", "posi"], 1):
        columns |= {f"{prefix}_lower": estimate - half, f"{prefix}_upper": estimate + half}
    table = CoefficientTable("", tuple(f"$\\bad{index}$" for index in range(40)), columns, ())
    plot.coefficients(table, standardize=True, ax=ax)
    np.testing.assert_allclose(drawn(ax, "PoSI").get_segments()[0][:, 0], [3.5, 6.5])
    assert ax.get_title() == "the strongest 30 of 40 selected columns"
    ax.figure.savefig(image := io.StringIO(), format="svg")
    assert r"\bad10" in image.getvalue()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.posterior_mean([1, 2], NORMAL), "selection must be one"),
        (lambda: plot.posterior_mean(2, NORMAL, se=0), "se must be positive"),
        (lambda: plot.posterior_mean(2, NORMAL, b=[1, 1]), "b must hold at least two"),
        (lambda: plot.posterior_mean(2, "flat"), "prior must be a prior"),
        (lambda: plot.posterior_mean(2, NORMAL, kinds=["both"]), "kind must be"),
        (lambda: plot.posterior_mean(2, NORMAL, kinds=[], ax=Figure().subplots(2)), "ax must be one"),
        (lambda: jax.jit(lambda cut: plot.posterior_mean(cut, NORMAL))(2.0), "selection is traced"),
        (lambda: plot.posterior_density(jp.posterior([1, 2], 2, NORMAL, kind="fixed")), "of one estimate"),
        (lambda: plot.posterior_density(jp.posterior(np.nan, 2, SPIKE, kind="random")), "has no density"),
        (lambda: plot.shrinkage([1, 2]), "post must be the result"),
        (lambda: plot.fitted_prior([np.nan], NORMAL), "there is no row"),
        (lambda: plot.fitted_prior([1], jp.Flat()), "prior must be proper"),
        (lambda: plot.risk_curve(NORMAL, kind="random", side="left"), "side must be"),
        (lambda: plot.coefficients(None), "fit must be the result"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
