"""Posteriors for the coefficients of a submodel that the data chose."""
