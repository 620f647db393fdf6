"""PyTorch on the simulated GPU."""
