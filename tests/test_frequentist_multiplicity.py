"""Family-wise, false discovery and false coverage procedures, against SciPy and by simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from jaxposi import frequentist as fq


def test_family_wise_thresholds_have_their_closed_forms():
    m = np.array([1, 20, 1e6, 1e15])
    np.testing.assert_allclose(2 * m * stats.norm.sf(fq.fwe_threshold(m, 0.01)), 0.01, rtol=1e-12)
    each = 2 * stats.norm.sf(fq.fwe_threshold(m, 0.01, "sidak"))
    np.testing.assert_allclose(m * np.log1p(-each), np.log(0.99), rtol=1e-12)
    traced = jax.jit(lambda m: fq.fwe_threshold(m, method="sidak"))(jnp.array([10, 0]))
    np.testing.assert_allclose(traced, [2.7996, np.nan], atol=1e-4)


def test_tukey_matches_scipy_with_unequal_groups():
    rng = np.random.default_rng(0)
    groups = [rng.normal(size=size) for size in (5, 8, 12)]
    sizes = np.array([len(group) for group in groups])
    df = sizes.sum() - 3
    se = np.sqrt(sum(len(group) * group.var() for group in groups) / df / sizes)
    expected = stats.tukey_hsd(*groups).confidence_interval(0.9)
    ends = fq.tukey_intervals([group.mean() for group in groups], se, df, 0.9)
    np.testing.assert_allclose(ends, [expected.low, expected.high], atol=1e-9)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.floats(-6, 6), min_size=1, max_size=40), st.floats(0.001, 0.9))
def test_bh_matches_scipy_and_is_dual_to_its_intervals(z, q):
    found = fq.bh(z, q=q)
    assert (found.selected == (stats.false_discovery_control(2 * stats.norm.sf(np.abs(z))) <= q)).all()
    assert found.threshold == pytest.approx(stats.norm.isf(found.selected.sum() * q / len(z) / 2))
    lower, upper = fq.fcr_intervals(z, found.selected, q=q)
    assert ((lower * upper >= 0) == found.selected).all()
    assert (np.isnan(lower) == ~found.selected).all()


def test_error_rates_are_held():
    rng = np.random.default_rng(1)
    beta = np.where(np.arange(50) < 10, 2.5, 0.0)
    z = rng.normal(beta, size=(20_000, 50))
    selected = fq.bh(z).selected
    count = np.maximum(selected.sum(1), 1)
    assert np.mean(selected[:, 10:].sum(1) / count) == pytest.approx(0.05 * 40 / 50, abs=0.003)
    lower, upper = fq.fcr_intervals(z, selected)
    assert 0.025 < np.mean(((lower > beta) | (upper < beta)).sum(1) / count) < 0.053
    errors = abs(z - beta).max(1)
    assert np.mean(errors >= fq.fwe_threshold(50, method="sidak")) == pytest.approx(0.05, abs=0.005)
    lower, _ = fq.tukey_intervals(z[:, -6:], 1.0, None)
    assert np.mean((lower > 0).any((1, 2))) == pytest.approx(0.05, abs=0.005)


def test_the_false_coverage_rate_needs_a_simple_rule():
    b = np.random.default_rng(0).normal(size=(20_000, 100))
    hits = abs(b) > stats.norm.isf(0.025 / 100)

    def rate(selected):
        lower, upper = fq.fcr_intervals(b, selected)
        return np.mean(((lower > 0) | (upper < 0)).sum(1) / selected.sum(1))

    assert rate(abs(b) >= np.sort(abs(b))[:, -3, None]) < 0.055
    assert rate(hits | ~hits.any(1, keepdims=True)) > 0.09


def test_hits_with_the_number_of_tests_match_the_whole_table():
    z = np.random.default_rng(2).normal(np.where(np.arange(1000) < 50, 4, 0))
    whole, is_hit = fq.bh(z), abs(z) > 2
    hits = fq.bh(z[is_hit], tests=1000)
    assert hits.threshold == whole.threshold
    np.testing.assert_array_equal(
        fq.fcr_intervals(z[is_hit], hits.selected, tests=1000)[0],
        fq.fcr_intervals(z, whole.selected)[0][is_hit],
    )


def test_bad_rows_are_left_out_under_jit_too():
    b, se = [2.3, np.nan, 9.0, np.inf, 0.1], [1.0, 1.0, 0.0, 1.0, 1.0]
    for found in fq.bh(b, se), jax.jit(fq.bh)(jnp.array(b), jnp.array(se)):
        assert found.selected.tolist() == [True, False, False, False, False]
        assert found.threshold == pytest.approx(stats.norm.isf(0.0125), rel=1e-6)
    slope = jax.grad(lambda se: jnp.nansum(fq.fcr_intervals(jnp.array(b), found.selected, se)[1]))(
        jnp.array(se)
    )
    np.testing.assert_allclose(slope, [found.threshold, 0, 0, 0, 0], rtol=1e-6)
    assert fq.bh([]).threshold == np.inf
    assert fq.bh(3.0).selected.shape == fq.fcr_intervals(3.0, True)[0].shape == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fq.fwe_threshold(0), "m, the number"),
        (lambda: fq.fwe_threshold(5, 1.5), "alpha"),
        (lambda: fq.fwe_threshold(5, method="holm"), "method"),
        (lambda: fq.tukey_intervals([1.0], 1.0, 5), "two groups"),
        (lambda: fq.tukey_intervals([1.0, 2.0], 1.0, 0), "df"),
        (lambda: fq.bh([1.0, 2.0], q=0), "q must"),
        (lambda: fq.bh(np.ones((3, 2)), q=[0.05, 0.1]), r"families \(3,\), q \(2,\)"),
        (lambda: fq.bh([1.0, 2.0], tests=1), "tests"),
        (lambda: fq.fcr_intervals([1.0, 2.0], [0, 2]), "indices"),
    ],
)
def test_bad_parameters_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
