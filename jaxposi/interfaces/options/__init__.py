"""The command line's options, and the objects that they stand for."""
