"""The frequentist methods that Bayesian adjustment is compared with."""
