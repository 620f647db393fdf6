"""Patches PyTorch, once it has been imported."""

import importlib

import torch

from ...compat.versions import older
from ..cards import Cards
from ..errors import patching
from ..start import OLDEST
from . import runtime

# The mode comes last, so that the others are installed without it.
_PARTS = (
    *("cuda", "randomness", "streams", "legacy", "saving"),
    *("autograd", "parallel", "ranks", "compilers", "mode"),
)


def install(cards: Cards) -> None:
    if older(torch.__version__, OLDEST["torch"]):
        raise RuntimeError(f"it needs PyTorch {OLDEST['torch']} or later")
    runtime.cards = cards
    for part in _PARTS:
        with patching(f"torch {torch.__version__} ({part})"):
            importlib.import_module(f".{part}", __package__).install()
