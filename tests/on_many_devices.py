"""Run by test_devices.py in processes of their own, since JAX fixes its devices when it starts."""

import sys
from unittest import mock

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import stats

import jaxposi as jp
from jaxposi.numerics.rows import host

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
PRIOR = jp.NormalMixture([0.9, 0.1], [0.2, 2.0])
RNG = np.random.default_rng(0)
SE = RNG.uniform(0.5, 1.5, 4096)
B = RNG.normal(0, np.hypot(SE, RNG.choice([0, 3], 4096, p=[0.8, 0.2])))


def mean(b, selection=2.0, scale=2.0, se=1.0, kind="random"):
    return jp.posterior(b, selection, jp.NormalMixture([0.9, 0.1], [0.2, scale]), se, kind=kind).mean()


def assert_no_gathering(function, *arguments):
    program = jax.jit(function).lower(*arguments).compile()
    assert not any(word in program.as_text() for word in ("all-gather", "all-to-all", "collective-permute"))
    return program(*arguments)


def one_process():
    jax.config.update("jax_num_cpu_devices", 4)
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("rows",), axis_types=(axis_type,))
        by_rows = NamedSharding(mesh, P("rows"))
        b, se = jax.device_put((B, SE), by_rows)
        for result in (mean(b), assert_no_gathering(mean, b)):
            assert result.sharding.is_equivalent_to(by_rows, 1)
            np.testing.assert_allclose(result, mean(B), atol=1e-12)

        cuts = np.linspace(0, 4, 8)
        sweep = mean(B[:5, None], jax.device_put(cuts, by_rows), kind="fixed")
        assert sweep.sharding.is_equivalent_to(NamedSharding(mesh, P(None, "rows")), 2)
        np.testing.assert_allclose(sweep, mean(B[:5, None], cuts, kind="fixed"), atol=1e-12)

        with jax.set_mesh(mesh):
            slope = assert_no_gathering(jax.grad(lambda scale, b: (mean(b, scale=scale) ** 2).sum()), 2.0, b)
        ahead, behind = ((mean(B, scale=2 + step) ** 2).sum() for step in (1e-5, -1e-5))
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-5, rtol=1e-6)

    def by_prior(scale):
        prior = jp.NormalMixture([0.9, 0.1], [0.2, scale])
        return (
            mean(3.0, scale=scale, kind="fixed"),
            jp.tune(prior, kind="random", cost=1.0).risk.total,
            jp.risk(2.0, prior, kind="random").total,
        )

    scales, many = np.linspace(1, 3, 8), np.resize(B, 800_000)
    with jax.set_mesh(mesh):
        spread = jax.jit(jax.vmap(by_prior))(jax.device_put(scales, by_rows))
        np.testing.assert_allclose(mean(many, kind="fixed")[:4096], mean(B, kind="fixed"), atol=1e-7)
    assert all(result.sharding.is_equivalent_to(by_rows, 1) for result in spread)
    np.testing.assert_allclose(np.transpose(jax.device_get(spread)), [by_prior(s) for s in scales], rtol=1e-7)

    placed, fill = set(), host.fill_by_tiles

    def watched(run, *sizes):
        return fill(lambda *rows: placed.update((result := run(*rows))[0].devices()) or result, *sizes)

    with mock.patch.object(host, "fill_by_tiles", watched), jax.default_device(jax.devices()[2]):
        mean(many[:300_000])
    assert placed == {jax.devices()[2]}

    def log_likelihood(weights, b):
        return jp.log_likelihood(b, jp.NormalMixture(weights, np.arange(1, 17)))

    with jax.set_mesh(mesh):
        copies = jax.device_put(np.tile(B, 256), by_rows)
        slope = assert_no_gathering(jax.grad(log_likelihood), np.ones(16), copies)
    densities = stats.norm.pdf(B[:, None], 0, np.hypot(1, np.arange(1, 17)))
    np.testing.assert_allclose(
        slope / 256, (densities / densities.sum(1)[:, None] - 1 / 16).sum(0), rtol=1e-5
    )

    tuned = assert_no_gathering(lambda se: jp.tune(PRIOR, se, kind="random", cost=1.0).threshold, se)
    np.testing.assert_allclose(tuned, jp.tune(PRIOR, SE, kind="random", cost=1.0).threshold, rtol=1e-7)
    np.testing.assert_allclose(jp.fit(b, se).weights, jp.fit(B, SE).weights, atol=1e-6)

    many = many[: 2**19]
    tabulated = assert_no_gathering(lambda b: mean(b, kind="fixed"), jax.device_put(many, by_rows))
    np.testing.assert_allclose(np.asarray(tabulated)[-4096:], mean(B, kind="fixed"), atol=1e-7)


def one_of_two(address, rank):
    jax.distributed.initialize(address, num_processes=2, process_id=rank, coordinator_bind_address=address)
    by_rows = NamedSharding(jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Auto,)), P("rows"))
    own = slice(2048 * rank, 2048 * (rank + 1))
    b, se = (jax.make_array_from_process_local_data(by_rows, column[own]) for column in (B, SE))
    (shard,) = mean(b, se=se, kind="fixed").addressable_shards
    np.testing.assert_allclose(shard.data, mean(B, se=SE, kind="fixed")[own], atol=1e-12)
    np.testing.assert_allclose(jp.fit(b, se).weights, jp.fit(B, SE).weights, atol=1e-6)
    jax.distributed.shutdown()


if __name__ == "__main__":
    one_of_two(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else one_process()
