"""Posteriors, risk, tuning, fitting and regression. Knows nothing of files or terminals."""
