"""Correcting a table of any size: what selects its rows, what it shows as a whole, and its new columns."""
