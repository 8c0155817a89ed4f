"""Runs a function of each row: in batches, through tables, on any device, and under differentiation."""
