"""Means and variances on shared nodes, against the general kernel on a few rows at a time."""

import jax
import numpy as np
import pytest
from references import prior_named

import jaxposi as jp
from jaxposi.inference.posteriors.bulk import moments as bulk
from jaxposi.inference.posteriors.bulk.moments import moments_on_shared_nodes
from jaxposi.inference.posteriors.bulk.nodes import is_even
from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.rules import as_rule
from jaxposi.numerics.precision import array_module, standard_promotion, to_working

LAYOUTS = ["one threshold", "pairs", "own se", "sweep"]
SPARSE = prior_named("sparse")
SLOW = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_inputs_are_compiled_too(monkeypatch):
    monkeypatch.setattr(bulk, "_FEWEST_TRACED_ROWS", bulk.FEWEST_ROWS)


def served_errors(b, rule, prior, se, kind="fixed", run=moments_on_shared_nodes, dtype="f8"):
    """On a sample of the rows, the errors of those that the shared nodes serve, and NaN for the rest."""
    row, prior = to_working((Row(b, rule if kind == "fixed" else None, se), prior), np.dtype(dtype))
    with standard_promotion(), jax.enable_x64(dtype == "f8"):
        found, _ = jax.device_get(run(kind == "fixed", is_even(prior, row.rule), row, prior))
    chosen = np.unravel_index(np.arange(0, found[0].size, found[0].size // 41), found[0].shape)
    row, (mean, var) = jax.tree.map(lambda leaf: np.broadcast_to(leaf, found[0].shape)[chosen], (row, found))
    exact, exact_var = jp.posterior(row.b, row.rule or rule, prior, row.se, kind=kind).moments()
    unit = np.maximum.reduce([row.se, exact_var**0.5, abs(exact) * (dtype == "f4")])
    return np.maximum(abs(mean - exact), abs(var**0.5 - exact_var**0.5)) / unit


def random_rows(rng, layout, furthest):
    shape = (300, 1) if layout == "sweep" else 6000
    z = rng.uniform(-1, 1, shape) * rng.choice([9, furthest], shape, p=[0.7, 0.3])
    se = np.exp(rng.uniform(-0.6, 0.6, shape)) if layout in ("own se", "sweep") else 0.7
    return z * se, rng.uniform(0, 8, {"pairs": 6000, "sweep": 37}.get(layout)), se


@pytest.mark.parametrize("layout", LAYOUTS)
def test_they_keep_the_promise_wherever_they_serve(layout):
    rng, errors = np.random.default_rng(0), []
    for trial in range(12):
        scales = 10 ** rng.uniform(*[(-3, 2), (-1, 0.7)][trial % 2], 2)
        weights, locs = [1, 10 ** rng.uniform(-3, 0)], rng.normal(0, 2, 2) * (trial % 3 == 0)
        prior = [
            jp.NormalMixture(weights, scales * [trial % 5 > 0, 1], locs),
            jp.LaplaceMixture(weights, scales),
            jp.StudentT(rng.choice([0.7, 3, 1000]), scales[0], locs[0]),
        ][max(0, trial // 2 - 3)]
        b, cuts, se = random_rows(rng, layout, 40)
        rule = [as_rule(cuts), as_rule(cuts), jp.Above(cuts - 2), jp.Between(-1, cuts)][rng.integers(4)]
        errors.extend(served_errors(b, rule, prior, se))
    assert np.nanmax(errors) < 1e-7
    assert np.isnan(errors).mean() < 0.4


@pytest.mark.parametrize(
    ("layout", "dtype", "backend", "is_shifted"),
    [
        ("pairs", "f4", "gpu", False),
        ("own se", "f8", "cpu", True),
        ("sweep", "f4", "gpu", False),
        pytest.param("sweep", "f8", "cpu", True, marks=SLOW),
    ],
)
def test_so_does_a_compiled_program(layout, dtype, backend, is_shifted, monkeypatch):
    """An accelerator's program runs on the CPU too."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng, errors = np.random.default_rng(0), []
    run = jax.jit(lambda *arguments: moments_on_shared_nodes(*arguments), static_argnums=(0, 1))
    for scales in [(0.2, 2), (0, 4), (1e-3, 1), (0.5, 1e3)]:
        prior = jp.NormalMixture([0.9, 0.1], scales, [0, is_shifted])
        b, cuts, se = random_rows(rng, layout, 14)
        rule = jp.Above(cuts - 2) if is_shifted else as_rule(cuts)
        errors.append(served_errors(b, rule, prior, se, run=run, dtype=dtype))
    assert np.nanmax(errors) < (1e-7 if dtype == "f8" else 1e-4)
    assert np.isnan(errors[0]).mean() < 0.1 and np.isnan(errors).mean() < 0.3


@pytest.mark.parametrize(
    ("rule", "prior", "kind"),
    [
        (jp.Steps([-2, 0, 3], [0.5, 0, 1e-4, 1]), prior_named("spike"), "fixed"),
        (jp.BestOf(50), SPARSE, "fixed"),
        (as_rule(2.0), prior_named("student"), "random"),
    ],
)
def test_they_take_other_rules_and_kinds(rule, prior, kind):
    assert served_errors(np.linspace(-4, 12, 6000), rule, prior, 1.0, kind).max() < 1e-7


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["numpy", "jit"])
def test_a_sweep_may_lie_along_any_axes_and_hold_bad_rows(transform):
    rng = np.random.default_rng(0)
    b, se = rng.normal(0, 4, (30, 1, 20)), rng.uniform(0.5, 2, 20)
    b[0, 0, :2], se[5] = [np.nan, 90], -1
    cuts = np.array([0, np.nan, np.inf, 25, *np.linspace(6, 0.1, 8)])[:, None]

    def moments(b):
        mean, var = jp.posterior(b, cuts, SPARSE, se, kind="fixed").moments()
        return mean[:4], var[:4] ** 0.5

    with jax.enable_x64(True):
        whole = jax.device_get(transform(moments)(b))
    np.testing.assert_allclose(whole, moments(b[:4]), atol=1e-7, rtol=0)


@SLOW
@pytest.mark.parametrize(("dtype", "backend", "is_shifted"), [("f4", "gpu", False), ("f8", "cpu", True)])
def test_a_sweeps_gradient_in_the_prior_matches_differences(dtype, backend, is_shifted, monkeypatch):
    """The second prior has a point mass, and the third a weight of zero. Some rows are bad or far out."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    b, se, cuts = rng.normal(0, 3, (200, 1)), rng.uniform(0.5, 2, (200, 1)), np.linspace(0.1, 5, 26)
    b[:2, 0], se[2], cuts[3:5] = [np.nan, 60], -1, [np.nan, 13]
    mixing = rng.uniform(0.5, 1.5, (2, 200, 26)) / 5000

    def loss(parameters):
        xp, (weights, scales, locs) = array_module(parameters), parameters
        prior = jp.NormalMixture(weights, scales, locs if is_shifted else 0)
        mean, var = jp.posterior(b, cuts, prior, se, kind="fixed").moments()
        return xp.nansum(xp.stack([mean, xp.log(var)]) * mixing.astype(mean.dtype))

    gradient = jax.jit(jax.grad(loss))
    for weight, scale in [(0.1, 0.05), (0.1, 0), (0, 0.05)]:
        parameters = np.array([[0.5, weight, 0.2, 0.1], [scale, 0.3, 1, 2], [0, -0.5, 0, 1]])
        with jax.enable_x64(dtype == "f8"):
            found = np.asarray(gradient(parameters.astype(dtype)))
        for index in [(0, 0), (0, 1), (1, 1), (1, 3), (2, 0)]:
            step = np.zeros((3, 4))
            step[index] = 1e-5
            slope = np.dot([loss(parameters + count * step) for count in range(3)], [-1.5, 2, -0.5]) / 1e-5
            assert found[index] == pytest.approx(slope, rel=1e-4 if dtype == "f8" else 2e-3, abs=1e-5)


@SLOW
def test_a_sweep_has_second_derivatives_in_the_prior():
    rng = np.random.default_rng(0)
    b, se, cuts = rng.normal(0, 3, (200, 1)), rng.uniform(0.5, 2, (200, 1)), np.linspace(0.1, 5, 26)

    def loss(scale):
        prior = jp.NormalMixture([4, 3, 2, 1], scale * np.array([0, 0.3, 1, 2]))
        return jp.posterior(b, cuts, prior, se, kind="fixed").var().mean()

    with jax.enable_x64(True):
        found = jax.jit(jax.value_and_grad(jax.grad(loss)))(1.0)
    behind, at, ahead = map(loss, [0.999, 1, 1.001])
    np.testing.assert_allclose(found, [(ahead - behind) / 2e-3, (ahead - 2 * at + behind) / 1e-6], rtol=1e-4)


def test_compiled_pairs_leave_hard_rows_to_the_kernel_and_a_bad_prior_gives_nan():
    rng = np.random.default_rng(0)
    b, cuts = np.float32(rng.normal(0, 4, 5000)), np.float32(rng.uniform(0, 6, 5000))
    b[:2], cuts[2:4] = [np.nan, 90], [np.nan, 25]

    def mean(scale):
        return jp.posterior(b, cuts, jp.NormalMixture([0.9, 0.1], [0.2, scale]), kind="fixed").mean()

    good, bad = np.asarray(jax.jit(jax.vmap(mean))(np.float32([2, -1])))
    np.testing.assert_allclose(good, mean(2.0), atol=1e-4, rtol=1e-4)
    assert np.isnan(bad).all()
