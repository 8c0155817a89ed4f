"""Normal tails, quadrature, roots, tables and batching. Knows nothing of priors or selection."""
