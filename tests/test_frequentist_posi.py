"""The PoSI constant, against closed forms and a plain loop over submodels."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from jaxposi import frequentist as fq
from jaxposi.inference.frequentist import submodels


def largest_by_loop(X, noise, max_size):
    largest = np.zeros(noise.shape[1])
    for size in range(1, max_size + 1):
        for model in itertools.combinations(range(X.shape[1]), size):
            if np.linalg.matrix_rank(X[:, model], tol=1e-9) == size:
                contrasts = np.linalg.pinv(X[:, model])
                t = contrasts @ noise / np.linalg.norm(contrasts, axis=1, keepdims=True)
                largest = np.maximum(largest, abs(t).max(0))
    return largest


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [(1, {}, 1.95996), (1, {"df": 4}, 2.77645), (10, {}, 2.7996), (20, {"max_size": 2}, 3.0160)],
)
def test_orthogonal_designs(columns, options, expected):
    constant = fq.posi_constant(np.eye(columns), **options)
    assert constant.standard_error < 0.006
    assert constant == pytest.approx(expected, abs=3 * constant.standard_error + 1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 7), st.integers(1, 7), st.integers(1, 7), st.booleans(), st.integers(0, 99))
def test_searches_match_a_loop_on_any_rank(rows, columns, max_size, duplicate, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    X[:, -1] = X[:, 0] if duplicate else X[:, -1]
    noise = rng.normal(size=(rows, 30))
    X, noise = (array / np.linalg.norm(array, axis=0) for array in (X, noise))
    expected = largest_by_loop(X, noise, max_size)
    np.testing.assert_allclose(submodels.search_tree(X, noise, max_size), expected, atol=1e-6)
    # The lattice rounds each column's share of a sum of squares down to 16 bits.
    lattice = submodels.search_lattice(X, noise, max_size)
    np.testing.assert_allclose(lattice**2, expected**2, atol=1.1 * columns / 2**16)
    scheffe = np.sqrt(stats.chi2.ppf(0.95, np.linalg.matrix_rank(X)))
    assert 1.9599 < fq.posi_constant(X, draws=100) <= scheffe + 1e-12


def test_the_searches_agree_across_many_slabs():
    rng = np.random.default_rng(0)
    X, noise = (
        array / np.linalg.norm(array, axis=0)
        for array in (rng.normal(size=(14, 14)), rng.normal(size=(14, 70)))
    )
    lattice, tree = submodels.search_lattice(X, noise, 5), submodels.search_tree(X, noise, 5)
    np.testing.assert_allclose(lattice**2, tree**2, atol=1.1 * 5 / 2**16)


def test_coverage_with_an_estimated_sigma():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(12, 5)) + 2 * rng.normal(size=(12, 1))) * [1e-6, 1, 1e6, 1, 1]
    largest = largest_by_loop(X / np.linalg.norm(X, axis=0), rng.normal(size=(12, 50_000)), 5)
    t = largest / np.sqrt(rng.chisquare(7, largest.size) / 7)
    assert np.mean(t <= fq.posi_constant(X, 0.9, df=7)) == pytest.approx(0.9, abs=0.005)


def test_the_stated_error_is_the_spread_over_seeds():
    X = np.random.default_rng(1).normal(size=(9, 6))
    constants = [fq.posi_constant(X, draws=300, seed=seed) for seed in range(60)]
    assert np.std(constants) == pytest.approx(np.mean([k.standard_error for k in constants]), rel=0.25)
    assert fq.posi_constant(pd.DataFrame(X), draws=300, seed=0) == constants[0]


def test_refusals_say_what_to_do():
    with pytest.raises(ValueError, match=r"max_size=\d or less, or use Scheffé's bound"):
        fq.posi_constant(np.eye(40))
    with pytest.raises(ValueError, match="X must not hold NaN"):
        fq.posi_constant([[1.0, np.nan]])
    with pytest.raises(ValueError, match="eager"):
        jax.jit(fq.posi_constant)(np.eye(2))
