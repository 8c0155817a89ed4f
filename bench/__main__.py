"""The accuracy checks and the speed table, on whatever device is present: `python -m bench`."""

import sys

import jax

from bench import accuracy, speed

status = accuracy.main([])
# NumPy arrays live on the host, so an accelerator is timed on arrays of its own.
for arrays in ["numpy"] if jax.default_backend() == "cpu" else ["float64", "float32"]:
    print()
    speed.main(["--arrays", arrays])
sys.exit(status)
