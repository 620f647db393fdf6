"""Builds cells, runs `pytest --gpu-smoke` in each, and makes the table. Python 3.10+."""
