"""Hypothesis, with the same examples in every run and no limit on time."""

import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

__all__ = ["given", "st"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "100")),
)
settings.load_profile("seeded")
