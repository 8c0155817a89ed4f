"""Means and variances of many rows, on shared nodes."""
