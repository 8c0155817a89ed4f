"""The numerics layer on its own."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special

import jaxposi as jp
from jaxposi.numerics import elementary, normal
from jaxposi.numerics.empirical import gauss_rule
from jaxposi.numerics.moments import Moments, mix
from jaxposi.numerics.precision import standard_promotion
from jaxposi.numerics.roots import find_root, with_slope


@pytest.fixture(autouse=True)
def as_the_library_calls_it():
    with jax.enable_x64(True), standard_promotion():
        yield


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
def test_scaled_tail(dtype, tolerance):
    x = np.concatenate([np.linspace(0, 40, 801), np.geomspace(40, 1e15, 50)]).astype(dtype)
    np.testing.assert_allclose(
        jax.jit(normal.scaled_tail)(x), special.erfcx(np.float64(x) / 2**0.5) / 2, rtol=tolerance
    )


def test_log_tail_has_the_right_second_derivative_far_out():
    bend = jax.jit(jax.grad(jax.grad(normal.log_tail)))
    for x in (-3.0, 0.0, 5.0, 40.0, 1e3):
        with mpmath.workdps(50):
            expected = mpmath.diff(lambda x: mpmath.log(mpmath.ncdf(-x)), x, 2)
        assert float(bend(x)) == pytest.approx(float(expected), rel=1e-8)


@pytest.mark.parametrize("half", [1e-12, 1e-6, 1e-4, 0.5, 9.0])
def test_probability_of_an_interval_of_any_length(half):
    means = np.array([0, 0.7, -6, 50])
    with mpmath.workdps(60):
        h = mpmath.mpf(half)
        expected = [float(mpmath.log(mpmath.ncdf(h - abs(m)) - mpmath.ncdf(-h - abs(m)))) for m in means]
    np.testing.assert_allclose(
        jax.jit(normal.log_region)(means, -half, half, True), expected, atol=1e-9, rtol=0
    )


def test_huge_exponents_survive_an_optimising_compiler():
    def mean(z):
        return mix(
            Moments(
                -z * z / jnp.array([3.0, 7.0])[:, None] * 0.3, 1.0 + 0 * z, jnp.array([[1.0], [2.0]]), 0.0
            )
        ).mean

    z = np.geomspace(1e3, 1e40, 64)
    np.testing.assert_array_equal(jax.jit(mean)(z), 2.0)


@pytest.mark.slow
def test_custom_prior_normalises_under_an_optimising_compiler():
    def likelihood(b):
        return jp.log_likelihood(b, jp.CustomPrior(lambda beta: -beta * beta / 2))

    assert float(jax.jit(likelihood)(1.0)) == pytest.approx(-0.25 - np.log(4 * np.pi) / 2, abs=1e-8)


def test_roots_their_derivatives_and_jumps():
    def cube_root(y):
        return find_root(with_slope(lambda x: x**3 - y), jnp.array(-40.0), 1.0)

    assert float(jax.jit(jax.grad(jax.grad(cube_root)))(8.0)) == pytest.approx(-2 / 9 * 8 ** (-5 / 3))
    step = with_slope(lambda x: 0.01 * x + jnp.where(x >= 0.3, 1, -1))
    assert find_root(step, jnp.array([5.0]), 1.0, jumps=jnp.array([[0.3]])) == 0.3
    assert np.isnan(find_root(with_slope(lambda x: 1 + 0 * x), jnp.array(0.0), 1.0))


def test_gauss_rule_reproduces_a_mean():
    values = np.random.default_rng(0).normal(0, 1.5, 5000)
    nodes, weights = jax.jit(gauss_rule, static_argnums=2)(values, values > -2, 24)
    assert float(np.tanh(nodes / 2) @ weights) == pytest.approx(
        np.tanh(values[values > -2] / 2).mean(), abs=1e-11
    )


@pytest.mark.parametrize("distinct", [1, 3, 5000])
def test_gauss_rule_has_the_slopes_of_a_mean(distinct):
    def mean(values):
        nodes, weights = gauss_rule(values, values < 9, 24)
        return jnp.tanh(nodes / 2) @ weights

    values = np.resize(np.random.default_rng(0).normal(0, 1.5, distinct), 5000)
    slopes = jax.jit(jax.grad(mean))(values)
    np.testing.assert_allclose(5000 * slopes, 0.5 / np.cosh(values / 2) ** 2, atol=1e-5)


def test_the_quick_exp_and_log():
    x = np.concatenate([np.linspace(-700, 700, 20001), [-1e300, -np.inf, np.nan, 1e-12, -1e-9]])
    y = np.concatenate([np.exp(x), [np.inf, -1.0, 1.7e308]])
    with jax.enable_x64(True), np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(elementary.exp)(x), np.exp(x), rtol=1e-13)
        np.testing.assert_allclose(jax.jit(elementary.log)(y), np.log(y), rtol=1e-15)
