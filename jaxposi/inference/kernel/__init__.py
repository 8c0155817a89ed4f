"""Integrals of a prior times a tilt, for a vector of rows. Everything else in this layer builds on them."""
