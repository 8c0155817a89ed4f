"""Normal tails, quadrature, roots, interpolation and batching. Knows nothing of priors or selection."""
