"""Priors and selection rules. Knows nothing of how they are integrated."""
