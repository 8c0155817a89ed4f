"""Estimating the prior from the table itself."""
