"""Benchmarks of speed and accuracy. `python -m bench` lists them."""
