"""CuPy on the simulated GPU."""
