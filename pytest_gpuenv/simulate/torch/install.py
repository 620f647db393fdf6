"""Patches PyTorch, once it has been imported."""

import torch

from ...compat.versions import older
from ..cards import Cards
from ..errors import patching

_OLDEST = "2.5"


def install(cards: Cards) -> None:
    if older(torch.__version__, _OLDEST):
        raise RuntimeError(f"it needs PyTorch {_OLDEST} or later")
    from . import autograd, compilers, cuda, legacy, mode, parallel, runtime, saving, streams

    runtime.cards = cards
    for part in cuda, streams, legacy, saving, autograd, parallel, compilers, mode:
        with patching(f"torch {torch.__version__} ({part.__name__.rpartition('.')[2]})"):
            part.install()
