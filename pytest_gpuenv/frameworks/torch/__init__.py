"""The PyTorch adapter. Only `adapter` can be imported without importing PyTorch."""
