"""Runs a function of each row: in batches, through interpolants, on any device, and under differentiation."""
