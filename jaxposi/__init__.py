"""Bayesian post-selection inference in JAX."""
