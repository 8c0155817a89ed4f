import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxposi as jp

PRIORS = Path(__file__).parent / "priors"


def test_a_stored_format_1_prior_still_loads():
    prior = jp.load_prior(PRIORS / "format_1.json")
    assert type(prior) is jp.NormalMixture and prior.units == "z"
    assert prior.weights.tolist() == [0.7, 0.2, 0.1]
    assert prior.scales.tolist() == [0, 0.2, 2]
    assert prior.locs.tolist() == [0, 0, 0.5]


def test_a_stored_format_2_prior_still_loads():
    given = jp.load_prior(PRIORS / "format_2.json").given({"team": ["A", "B", "C"], "age": [0.5, 9, np.nan]})
    np.testing.assert_allclose(given.loc, [0.8 - 0.1, 0.8 + 0.1, 0.8])
    np.testing.assert_allclose(given.scale, np.exp([0.25, 1, 0]))
    mixture = given.prior
    assert (mixture.weights.tolist(), mixture.error_weights.tolist()) == ([0.25, 0.75], [0.5, 0.5])
    assert (mixture.scales.tolist(), mixture.locs.tolist()) == ([0, 2], [0, 0.5])
    assert (mixture.se_powers.tolist(), mixture.null_radius, mixture.needs_se) == ([0, 0.5], 0.125, True)


@pytest.mark.parametrize(
    "prior",
    [
        jp.NormalMixture([1 / 3, 1e-300], [0, np.pi], units="z"),
        jp.NormalMixture(jnp.array([0.3, 0.7]), jnp.array([0.1, 2.0])),
        jp.LaplaceMixture([0.9, 0.1], [0.1, 1.0], [0.0, -1 / 7]),
        jp.StudentT(3, 0.1, loc=2, units="z"),
        jp.Flat(),
        jp.NormalMixture(
            [1, 2], [0, 1], 0.1, se_powers=[0, 0.5], error_weights=[3, 0], null_radius=0.2, needs_se=True
        ),
        jp.Affine(jp.StudentT(3, 0.1, units="z"), [0.0, 1 / 3], 2.0),
        jp.load_prior(PRIORS / "format_2.json"),
    ],
)
def test_a_saved_prior_comes_back_exactly(prior, tmp_path):
    jp.save_prior(prior, tmp_path / "prior.json")
    loaded = jp.load_prior(tmp_path / "prior.json")
    assert jax.tree.structure(loaded) == jax.tree.structure(prior)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(prior), strict=True):
        np.testing.assert_array_equal(ours, np.asarray(theirs, float))


def test_a_prior_that_holds_code_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not CustomPrior"):
        jp.save_prior(jp.CustomPrior(lambda beta: -(beta**4)), tmp_path / "prior.json")
    assert not list(tmp_path.iterdir())


GOOD = {"format_version": 1, "family": "normal_mixture", "units": "z", "weights": [1], "scales": [1]}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("b,se\n1,2\n", "not JSON"),
        ("[1, 2]", "no 'format_version'"),
        (json.dumps({**GOOD, "format_version": 3}), "format version 3"),
        (json.dumps({**GOOD, "family": "horseshoe"}), "horseshoe"),
        (json.dumps({**GOOD, "weights": [-1]}), "weights must be"),
        (json.dumps({**GOOD, "sd": [1]}), "'sd'"),
        (json.dumps({key: GOOD[key] for key in GOOD if key != "units"}), "no 'units'"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(content, complaint, tmp_path):
    (tmp_path / "prior.json").write_text(content)
    with pytest.raises(ValueError, match=f"prior.json.*{complaint}"):
        jp.load_prior(tmp_path / "prior.json")
