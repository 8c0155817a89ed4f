"""Means and variances of many NumPy rows, on shared nodes."""
