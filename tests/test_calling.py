"""How calls behave: array types, precision, shapes, bad input and compilation."""

import dataclasses
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import prior_named

import jaxposi as jp

SPARSE = prior_named("sparse")


def mean(b, selection=2.0, prior=SPARSE, se=1.0, kind="fixed"):
    return jp.posterior(b, selection, prior, se, kind=kind).mean()


@pytest.mark.parametrize("kind", ["fixed", "random"])
def test_shapes(kind):
    assert isinstance(mean(3.0, kind=kind), np.float64)
    for b, cuts in (([], 2.0), ([3], 2.0), (np.ones((3, 1)), np.ones(4)), (3.0, np.ones((0, 2)))):
        shape = np.broadcast_shapes(np.shape(b), np.shape(cuts))
        post = jp.posterior(b, cuts, SPARSE, kind=kind)
        assert post.mean().shape == post.std().shape == post.selected.shape == shape
    assert mean(jnp.zeros(0), kind=kind).shape == (0,)


def test_each_caller_gets_its_own_kind_of_array_in_any_order():
    exact = mean(3.0)
    single = jax.jit(mean)(jnp.float32(3))
    with jax.enable_x64(True):
        double = jax.jit(mean)(jnp.float64(3))
        assert mean(jnp.float32(3)).dtype == np.float32
    assert (single.dtype, double.dtype, mean(np.float32(3)).dtype) == (np.float32, np.float64, np.float64)
    assert isinstance(single, jax.Array)
    assert isinstance(mean(3.0, jnp.float32(2), kind="random"), jax.Array)
    assert (float(single), float(double)) == (pytest.approx(exact, abs=1e-5), pytest.approx(exact, abs=1e-12))
    assert not jax.config.jax_enable_x64


def test_arrays_that_a_trace_closed_over_still_work_in_the_other_precision():
    for first, second in ((False, True), (True, False)):
        prior, cuts = jp.NormalMixture([0.9, 0.1], [0.2, 2]), np.array([2.0])
        kept = []
        for is_double in (first, second):
            kept.append(jax.jit(lambda b, prior=prior, cuts=cuts: mean(b, cuts, prior, kind="random")))
            with jax.enable_x64(is_double):
                found = np.asarray(kept[-1](3.0))
            np.testing.assert_allclose(found, mean(3.0, cuts, prior, kind="random"), rtol=1e-5)
            assert jp.tune(prior, cuts / 2, kind="random", cost=1.0).threshold == pytest.approx(2.6815019)


def test_numpy_call_inside_a_float32_trace():
    seen = []
    assert jax.jit(jax.grad(lambda x: x * (seen.append(mean(3.5)) or seen[0])))(1.0) == np.float32(mean(3.5))
    assert isinstance(seen[0], np.float64)


@pytest.mark.parametrize("scales", [(1e-3, 1), (0.2, 2), (0, 1e3)])
def test_float32_over_the_promised_range(scales):
    rng, prior = np.random.default_rng(0), jp.NormalMixture([0.9, 0.1], scales)
    cuts = np.float32(rng.uniform(0, 8, 1500))
    z = np.float32(np.concatenate([rng.uniform(-40, 40, 500), cuts[500:] * rng.uniform(0, 1.5, 1000)]))

    def total(z, cuts, scale):
        post = jp.posterior(z, cuts, jp.NormalMixture([0.9, 0.1], scale), kind="fixed")
        return post.mean().sum(), post.moments()

    slopes, (single, var) = jax.grad(total, (0, 1, 2), has_aux=True)(z, cuts, jnp.array(scales, np.float32))
    exact = jp.posterior(z, cuts, prior, kind="fixed")
    size = np.maximum.reduce([np.ones(1500), abs(exact.mean()), exact.std()])
    np.testing.assert_array_less(abs(np.asarray(single) - exact.mean()) / size, 1e-4)
    np.testing.assert_array_less(abs(np.sqrt(var) - exact.std()) / size, 1e-4)
    assert all(np.isfinite(slope).all() for slope in slopes)
    # In the valley between two modes, rounding the level alone moves a quantile: allow for 1e-5 of the tail.
    ends = np.array(jax.jit(jp.Posterior.interval)(exact))
    conditioning = abs(np.array(exact.interval(0.95 + 5e-7)) - exact.interval())
    np.testing.assert_array_less(abs(ends - exact.interval()), 1e-4 * size + conditioning)


def test_bad_rows_give_nan_there_only():
    post = jp.posterior(
        [3, np.nan, np.inf, 3, 3, 3], [2, 2, 2, 2, 2, np.nan], SPARSE, [1, 1, 1, 0, -1, 1], kind="fixed"
    )
    assert post.selected.tolist() == [True] + [False] * 5
    np.testing.assert_array_equal(post.mean(), [mean(3.0)] + [np.nan] * 5)
    assert np.isnan(jp.risk(2.0, SPARSE, [1, 0], kind="random").total).tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: jp.NormalMixture([-1, 2], [1, 1]), "weights"),
        (lambda: jp.NormalMixture([0, 0], [1, 1]), "weights"),
        (lambda: jp.NormalMixture([1, 1], [1]), "weights and scales"),
        (lambda: jp.NormalMixture([1], jnp.array([-1.0])), "scales"),
        (lambda: jp.LaplaceMixture([1], [np.nan]), "scales"),
        (lambda: jp.NormalMixture([1], [1], [0, 1]), "locs"),
        (lambda: jp.StudentT(0, 1), "df"),
        (lambda: jp.Flat(units="log"), "units"),
        (lambda: jp.CustomPrior(abs, support=(1, 0)), "support"),
        (lambda: jp.Between(2, 1), "lower"),
        (lambda: jp.Grid(nodes=0), "nodes"),
        (lambda: jp.threshold_from_p(1.5), "p must"),
        (lambda: mean(1.0, kind="mixed"), "kind"),
        (lambda: mean(1.0, prior=jp.Flat(), kind="random"), "flat"),
        (lambda: mean(1.0, prior=[0.9, 0.1]), "prior"),
        (lambda: mean(1.0, -2.0), "selection"),
        (lambda: mean(1.0, np.nan), "threshold"),
        (lambda: mean("large"), "b must"),
        (lambda: mean([1, 2], se=[1, 2, 3]), r"b \(2,\), se \(3,\)"),
        (lambda: jp.posterior(1, 2, SPARSE, kind="fixed").interval(95), "level"),
        (lambda: jp.posterior(1, 2, jp.Flat(), kind="fixed", integrator=jp.GaussHermite()), "integrator"),
        (lambda: jp.risk(2, jp.Flat(), kind="fixed"), "proper"),
        (lambda: jp.risk(2, SPARSE, kind="fixed", estimator="median"), "estimator"),
        (lambda: jp.risk(2, SPARSE, kind="fixed", cost=-1), "cost"),
        (lambda: jp.tune(SPARSE, kind="fixed", side="left"), "side"),
        (lambda: jp.tune(SPARSE, [], kind="fixed"), "se must"),
        (lambda: jp.tune(SPARSE, kind="fixed", max_false_sign_rate=5), "max_false_sign_rate"),
    ],
)
def test_bad_parameters_are_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()


def test_traced_bad_parameters_give_nan():
    traced = jax.jit(lambda weight, cut: mean(3.0, cut, jp.NormalMixture([weight, 1], [1, 2]), kind="random"))
    assert np.isnan([traced(-0.5, 2.0), traced(0.5, -2.0), traced(0.5, 2.0)]).tolist() == [True, True, False]


def compilations(caplog):
    return sum("Compiling" in record.message for record in caplog.records)


@pytest.mark.slow
def test_many_calls_are_compiled_at_last_but_not_for_each_length_prior_or_threshold(caplog):
    with jax.log_compiles():
        for length in range(1, 3000, 11):
            mean(np.linspace(2, 9, length), length / 1000, jp.NormalMixture([length, 9, 1], [0.1, 1, length]))
        mean(3.0, prior=jp.NormalMixture([1, 1, 1], [1, 2, 3]))
    assert 1 <= compilations(caplog) <= 2


@pytest.mark.parametrize("kind", ["fixed", "random"])
@pytest.mark.parametrize("rule", [2.0, jp.Between(1, 5), jp.Steps([0, 2], [0.1, 0.3, 1])])
@pytest.mark.parametrize("prior", [SPARSE, jp.Affine(jp.StudentT(3, 1), [0, 1, 2])])
def test_a_few_numpy_rows_trace_nothing(prior, rule, kind, caplog):
    b = np.array([2.5, 0.3, np.nan])
    post = jp.posterior(b, rule, prior, kind=kind)
    with jax.log_compiles():
        found = [post.moments(), post.lfsr(), post.lfdr(), post.cdf(1), post.logpdf(1), post.interval()]
        found += [post.replication(0.5, 2), post.required_se(0.5, 2), post.total().mean()]
        found += [jp.log_likelihood(b, prior), jp.joint_logpdf(1.0, b, rule, prior, kind=kind)]
    assert not caplog.records
    assert all(
        leaf.dtype == np.float64 and not isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(found)
    )


def test_jax_arrays_on_a_cpu_are_answered_without_compiling(caplog):
    b, prior = jax.device_put((np.float32([[2.5], [4.0]]), jp.NormalMixture([0.9, 0.1], [0.25, 2])))
    cuts = jax.device_put(np.arange(3))

    def run(b, cuts, prior):
        post = jp.posterior(b, cuts, prior, kind="fixed")
        tuned = jp.tune(prior, kind="fixed")
        return *post.moments(), post.lfsr(), jp.risk(cuts, prior, kind="fixed").total, tuned.threshold

    run(b, cuts, prior)
    with jax.log_compiles():
        found = run(b, cuts, prior)
    assert not caplog.records
    for result, exact in zip(found, run(*jax.device_get((b, cuts, prior))), strict=True):
        assert isinstance(result, jax.Array) and result.dtype == np.float32
        np.testing.assert_allclose(result, exact, rtol=1e-6)


def test_a_float32_row_on_its_threshold_is_on_the_side_that_selected_says():
    se = jnp.linspace(0.5, 2, 200)
    post = jp.posterior(1.96 * se, 1.96, jp.NormalMixture([1], [3], units="z"), se, kind="fixed")
    # Just inside the threshold the mean is 0.8 se, and just outside 3.1 se.
    np.testing.assert_array_equal(post.mean() / se < 2, post.selected)


def test_a_custom_prior_may_be_a_callable_pytree_but_not_close_over_a_tracer():
    def log_normal(scale, beta):
        return -((beta / scale) ** 2) / 2

    def by_pytree(scale):
        return mean(3.0, prior=jp.CustomPrior(jax.tree_util.Partial(log_normal, scale)), kind="random")

    def by_closure(scale):
        return mean(3.0, prior=jp.CustomPrior(lambda beta: log_normal(scale, beta)), kind="random")

    assert jax.grad(by_pytree)(2.0) == pytest.approx(3 * 2 * 2 / 25, rel=1e-4)
    for transform in (jax.grad, jax.jit):
        with pytest.raises(ValueError, match="pass that value in params"):
            transform(by_closure)(2.0)


def test_priors_are_immutable_and_can_be_pickled():
    weights = np.array([0.9, 0.1])
    prior = jp.NormalMixture(weights, [0.2, 2])
    weights[0] = 5
    with pytest.raises(dataclasses.FrozenInstanceError):
        prior.units = "z"
    assert mean(3.0, prior=pickle.loads(pickle.dumps(prior))) == mean(3.0)


def test_data_frame_columns_go_in_and_come_out():
    expected = mean(np.array([3.0, np.nan]))
    for column in (
        pd.Series([3, None], dtype="Float64"),
        pd.Series([3.0, pd.NA], dtype=object),
        pl.Series([3, None]),
    ):
        np.testing.assert_array_equal(mean(column), expected)
    post = jp.posterior([3.0, 1.0], jp.Outside(-2, 2), SPARSE, kind="fixed")
    frame = post.to_frame()
    np.testing.assert_array_equal(frame[["post_mean", "post_upper"]].T, [post.mean(), post.interval()[1]])
    assert frame["selected"].tolist() == [True, False]
    risk = jp.risk([0.5, 2.0], SPARSE, kind="random")
    np.testing.assert_array_equal(risk.to_frame()["total"], risk.total)
    assert repr(SPARSE) == "NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2], locs=[0, 0], units='effect')"
    assert str(post).splitlines()[1:3] == [
        "b  se  lower  upper  selected  post_mean  post_sd",
        f"3   1     -2      2      True  {post.mean()[0]:9.4g}  {post.std()[0]:7.4g}",
    ]
    with pytest.raises(ValueError, match="b is a data frame"):
        mean(pd.DataFrame({"estimate": [3.0, 1.0]}))
    assert "total=[0.209713, 0.220041]" in repr(risk)


@pytest.mark.parametrize("make", [lambda s: jp.NormalMixture([1], [s]), lambda s: jp.StudentT(3, s)])
def test_a_batch_of_priors_is_not_taken_for_a_mixture(make):
    batch = jax.vmap(lambda s: jp.posterior(3.0, 2.0, make(s), kind="random"))(jnp.array([1.0, 2.0]))
    with pytest.raises(ValueError, match="batch of priors"):
        batch.mean()


def test_importing_loads_no_interface():
    heavy = "{'pyarrow', 'matplotlib', 'pandas', 'optax', 'blackjax', 'jaxposi.interfaces'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys; from jaxposi import *; assert not {heavy} & set(sys.modules)"],
        check=True,
    )
