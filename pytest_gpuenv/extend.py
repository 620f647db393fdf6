"""The public names for adding a framework; docs/extending.md shows how."""

from .frameworks.adapter import Adapter, Checks, Trained
from .watch.recorder import Recorder
from .watch.recording import PLACEMENT, TRAINING
from .watch.weights import Fingerprint, Weight

__all__ = [
    "PLACEMENT",
    "TRAINING",
    "Adapter",
    "Checks",
    "Fingerprint",
    "Recorder",
    "Trained",
    "Weight",
]
