"""Several devices, several processes, and what can be checked of a GPU without one."""

import os
import socket
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest
from references import prior_named

import jaxposi as jp
from jaxposi.numerics.rows import host

SCRIPT = [sys.executable, str(Path(__file__).with_name("on_many_devices.py"))]
SPARSE = prior_named("sparse")


def run_together(*commands):
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    try:
        for process in processes:
            errors = process.communicate(timeout=240)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_sharded_rows_stay_on_their_devices():
    run_together(SCRIPT)


@pytest.mark.slow
def test_two_processes_match_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_together([*SCRIPT, address, "0"], [*SCRIPT, address, "1"])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: jp.posterior(x, x - 1, SPARSE, kind="fixed").interval(),
        lambda x: jp.posterior(x, x - 1, SPARSE, kind="fixed").moments(),
        jax.grad(lambda x: jp.posterior(x, 2.0, prior_named("student"), kind="fixed").mean().sum()),
        lambda x: jp.tune(SPARSE, x, kind="fixed"),
    ],
)
def test_programs_lower_for_cuda_with_exact_products_and_no_callbacks(call, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    rows = jax.ShapeDtypeStruct((2**25 + 1,), np.float32)
    text = jax.jit(call).trace(rows).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text


def test_small_numpy_calls_start_no_backend():
    """A GPU's takes seconds and most of its memory. Here, starting one fails."""
    program = """
import numpy as np, pandas as pd, jaxposi as jp
b, se = np.random.default_rng(0).normal(0, 2, 6000), np.linspace(0.5, 1.5, 6000)
prior = jp.fit(b, se)
for kind in ("random", "fixed"):
    jp.posterior(b, 2.0, prior, se, kind=kind).moments()
    jp.posterior(b[:20], 2.0, prior, se[:20], kind=kind).to_frame()
    jp.tune(prior, 1.0, kind=kind, cost=0.1)
jp.adjust(pd.DataFrame({"beta": b, "se": se}))
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"JAX_PLATFORMS": "none"}, check=True)


def test_numpy_input_runs_on_the_cpu_if_the_default_device_has_no_float64(monkeypatch):
    expected, cpus = jp.posterior(2.5, 2.0, SPARSE, kind="fixed").mean(), jax.local_devices(backend="cpu")
    tpus = [types.SimpleNamespace(platform="tpu")]
    monkeypatch.setattr(jax, "local_devices", lambda backend: cpus if backend == "cpu" else tpus)
    monkeypatch.setattr(host, "_WORK_OF_COMPILING", 0)
    assert jp.posterior(2.5, 2.0, SPARSE, kind="fixed").mean() == pytest.approx(expected, abs=1e-12)


def test_traced_calls_never_read_a_value_on_the_host():
    """Shapes alone stand in for the arrays, so any read would raise an error."""
    rows = jax.ShapeDtypeStruct((16,), np.float32)

    def run(b):
        prior = jp.NormalMixture(b[:2], b[2:4])
        return jp.posterior(b, b - 1, prior, kind="fixed").mean(), jp.risk(b, prior, kind="random").total

    text = jax.jit(run).lower(rows).as_text()
    assert not any(word in text for word in ("callback", "infeed", "outfeed", "stablehlo.send"))


@pytest.mark.slow
def test_priors_and_rows_sharded_over_a_mesh_of_one_device():
    mesh = jax.make_mesh((1,), ("priors",), devices=jax.devices()[:1])
    scales = np.array([[0.2, 1], [0.2, 3]], np.float32)

    def summaries(scales):
        prior = jp.NormalMixture([0.9, 0.1], scales)
        return jp.risk(2.0, prior, kind="random").total, jp.posterior(2.5, 2.0, prior, kind="fixed").mean()

    sharded = jax.device_put(scales, jax.NamedSharding(mesh, jax.P("priors")))
    found = jax.jit(jax.vmap(summaries))(sharded)
    np.testing.assert_allclose(np.transpose(found), list(map(summaries, scales)), rtol=1e-4)

    def totals(cuts):
        return jp.risk(cuts, jp.NormalMixture([0.9, 0.1], scales[1]), kind="random").total

    cuts = np.linspace(1, 4, 8, dtype=np.float32)
    np.testing.assert_allclose(
        jax.jit(totals)(jax.device_put(cuts, sharded.sharding)), totals(cuts), rtol=1e-4
    )
