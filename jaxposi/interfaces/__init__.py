"""The command line, files and plots. Knows nothing of kernels."""
