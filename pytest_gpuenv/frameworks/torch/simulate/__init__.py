"""PyTorch on the simulated GPU.

Every tensor is an ordinary CPU tensor whose storage is tagged with a card (`tags`). A function mode
(`mode`) sees each call, checks CUDA's `rules` against the tags, and tags the results.
Kernels in PyTorch's dispatcher apply `autocast`, choose as CUDA does, and count the `memory`.
"""

import importlib
from typing import Any

from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.hollow import hollow_run
from pytest_gpuenv.core.versions import older
from pytest_gpuenv.simulate import runtime
from pytest_gpuenv.simulate.errors import patching
from pytest_gpuenv.simulate.start import patch_once_imported

from . import gpu_kernels
from .hollow import unmodelled

#: The first release that can be simulated.
OLDEST = "2.5"
# The modules that have an `install`. The mode comes last, so that the others do not run under it.
_PARTS = (
    *("cuda", "methods", "native_code", "compiling", "distributed", "meshes"),
    *("autocast", "attention", "recurrent", "layers"),
    *("memory.api", "memory.dispatch", "memory.makeup", "memory.host"),
    *("hollow.checkpoints", "mode"),
)


def start(cards: Cards) -> None:
    runtime.cards = cards
    gpu_kernels.install()
    if hollow_run():
        unmodelled.install()
    patch_once_imported("torch", _install)


def _install(torch: Any) -> None:
    if older(torch.__version__, OLDEST):
        raise RuntimeError(f"it needs PyTorch {OLDEST} or later")
    importlib.import_module(".private", __name__)  # If a private name has moved, patch nothing.
    for part in _PARTS:
        with patching(f"torch {torch.__version__} ({part})"):
            importlib.import_module(f".{part}", __name__).install()
