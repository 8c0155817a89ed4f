"""Derivatives against finite differences of the NumPy path, and against exact identities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import prior_named
from scipy import special, stats

import jaxposi as jp

SPARSE = prior_named("sparse")
# The rows are ordinary, unselected, on the far side, and deep in the tail.
ROWS = {
    "b": np.array([1.9, 0.6, -2.5, 14.0]),
    "se": np.array([0.7, 1.0, 0.5, 1.1]),
    "cut": np.array([2.0, 1.5, 4.5, 6.0]),
}
PRIORS = {
    "normal": (lambda p: jp.NormalMixture(p[:2], p[2:4], p[4:]), [0.8, 0.3, 0.25, 2.0, 0.0, 0.5]),
    "point mass": (lambda p: jp.NormalMixture([p[0], 0.3], [0, p[1]]), [0.5, 2.0]),
    "laplace": (lambda p: jp.LaplaceMixture([1.0], [p[0]], p[1]), [0.8, 0.0]),
    "student": (lambda p: jp.StudentT(*p), [3.0, 0.7, 0.1]),
    "custom": (lambda p: jp.CustomPrior(quartic, (p[0],), support=(-3, p[1])), [0.2, 4.0]),
}
SUMMARIES = {
    "moments": lambda post: [post.mean(), post.std()],
    "interval": lambda post: list(post.interval(0.9)),
    "tails": lambda post: [log(post.lfsr()), log(post.cdf(0.4))],
    "density": lambda post: [post.logpdf(0.4), post.mode()],
    "null": lambda post: [log(post.lfdr()), post.median(), post.sample(jax.random.key(0), 1)[0]],
}


def quartic(beta, weight):
    return -weight * beta**4


def log(x):
    return jnp.log(x) if isinstance(x, jax.Array) else np.log(x)


def assert_matches_differences(function, inputs, step=1e-4):
    """Reverse mode, for a random mix of the outputs, along each input in turn."""
    mixing = np.random.default_rng(0).uniform(0.5, 1.5, np.shape(function(inputs)))
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda inputs: (jnp.stack(function(inputs)) * mixing).sum()))(inputs)
    for name, values in inputs.items():
        for index, unit in enumerate(step * np.eye(len(values))):
            ahead, behind = (
                np.sum(function(inputs | {name: values + sign * unit}) * mixing) for sign in (1, -1)
            )
            assert float(gradient[name][index]) == pytest.approx(
                (ahead - behind) / (2 * step), rel=2e-4, abs=2e-5
            ), (name, index)


@pytest.mark.parametrize(
    ("name", "summary", "kind"),
    [
        ("normal", "moments", "fixed"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                *(("normal", summary, "fixed") for summary in ("interval", "tails", "density")),
                ("point mass", "null", "random"),
                ("laplace", "tails", "fixed"),
                ("student", "moments", "fixed"),
                ("custom", "moments", "random"),
            ]
        ),
    ],
)
def test_summaries(name, summary, kind):
    make, parameters = PRIORS[name]

    def function(x):
        return SUMMARIES[summary](
            jp.posterior(x["b"], jp.Outside(-x["cut"], x["cut"]), make(x["prior"]), x["se"], kind=kind)
        )

    assert_matches_differences(function, ROWS | {"prior": np.array(parameters)})


def test_risk_in_the_prior_and_se():
    def function(x):
        return jax.tree.leaves(
            jp.risk(x["cut"], PRIORS["normal"][0](x["prior"]), x["se"], kind="fixed", cost=0.5)
        )

    assert_matches_differences(
        function, {"cut": np.array([1.5]), "se": np.array([0.7]), "prior": np.array(PRIORS["normal"][1])}
    )


@pytest.mark.slow
def test_risk_has_a_second_derivative_at_zero():
    def total(cut):
        return jp.risk(cut, SPARSE, kind="fixed").total

    with jax.enable_x64(True):
        bend = float(jax.jit(jax.jacfwd(jax.grad(total)))(jnp.zeros(())))
    assert bend == pytest.approx(total(1e-3 * np.arange(4)) @ [2, -5, 4, -1] / 1e-6, rel=1e-3)


def test_tweedie_identities_hold_to_second_order():
    def moments(z):
        return jp.posterior(z, 2.0, SPARSE, kind="fixed").moments()

    def mean(z):
        return moments(z)[0]

    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(mean))))(jnp.asarray(ROWS["b"]))
    np.testing.assert_allclose(both[0], moments(ROWS["b"])[1], rtol=1e-7)
    np.testing.assert_allclose(
        both[1], (moments(ROWS["b"] + 1e-4)[1] - moments(ROWS["b"] - 1e-4)[1]) / 2e-4, atol=1e-5
    )


def test_a_gradient_passes_through_vmap_of_a_compiled_mixture_density():
    def total(scale):
        density = jax.jit(jp.NormalMixture([1, 1], scale * jnp.ones(2)).logpdf)
        return jax.vmap(density)(jnp.ones((3, 5))).sum()

    assert jax.grad(total)(2.0) == pytest.approx(15 * (1 / 8 - 1 / 2), rel=1e-5)


@pytest.mark.parametrize("count", [50, 5000])
def test_a_mixtures_density_and_its_gradient_far_into_the_tails(count):
    """One piece is a point mass, and the widest has no weight."""
    beta, weights, scales = np.linspace(-60, 60, count), [3, 2, 1, 4, 0], np.array([0.1, 0.5, 1, 0, 9])

    def exact(stretch):
        parts = stats.norm.logpdf(beta[:, None], 0, stretch * scales[:3]) + np.log(weights[:3])
        return special.logsumexp(parts, 1) - np.log(10)

    def mean(stretch):
        densities = jp.adjusted_prior_logpdf(
            beta, 1.0, jp.NormalMixture(weights, stretch * scales), kind="fixed"
        )
        return densities.mean(), densities

    slope, densities = jax.jit(jax.grad(mean, has_aux=True))(1.0)
    np.testing.assert_allclose(densities, exact(1), rtol=2e-6, atol=2e-6)
    assert slope == pytest.approx((exact(1 + 1e-6) - exact(1 - 1e-6)).mean() / 2e-6, rel=1e-5)


def test_a_bad_row_touches_no_other_gradient():
    def loss(scale, b, se):
        return jnp.nansum(jp.posterior(b, 2.0, jp.NormalMixture([1.0], [scale]), se, kind="fixed").std())

    gradient = jax.jit(jax.grad(loss, (0, 1)))
    dirty = gradient(1.5, jnp.array([3.0, np.nan, np.inf, 3.0]), jnp.array([1.0, 1.0, 1.0, -1.0]))
    clean = gradient(1.5, jnp.full(4, 3.0), jnp.ones(4))
    np.testing.assert_allclose(dirty[0], clean[0] / 4, rtol=1e-5)
    np.testing.assert_allclose(dirty[1], [clean[1][0], 0, 0, 0], rtol=1e-5)
