"""The figures behind `jaxposi.plot` and `--plot`."""
