"""The samplers. `random_kind` and `fixed_kind` are the ways in."""
