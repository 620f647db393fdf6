"""Turns the simulation on in this process. Each framework is patched once it is imported."""

import functools
import importlib
import sys
from typing import Any, Callable, Optional

from ..watch.imports import ImportHooks
from .cards import Cards, simulated_cards
from .errors import patching

#: The first releases that can be simulated. Older GPU builds of TensorFlow need a driver to load.
OLDEST = {"torch": "2.5", "tensorflow": "1.14"}
_running: Optional[Cards] = None
imports = ImportHooks()


def start() -> None:
    """With the cards that the environment names, if it does. There is no way back."""
    global _running
    cards = simulated_cards()
    if cards is None or _running:
        return
    _running = cards
    for framework in OLDEST:
        imports.when_imported(framework, functools.partial(_install, cards))
    _install(cards, "cupy")  # It stands in for the package, so it cannot wait for its import.


def running() -> Optional[Cards]:
    return _running


def patch_once_imported(module: str, patch: Callable[[Any], None], what: str = "") -> None:
    """Call `patch` with the module. If that fails, `what` is a limit; by default, its name."""

    def imported(_: str) -> None:
        with patching(what or module):
            patch(sys.modules[module])

    imports.when_imported(module, imported)


def _install(cards: Cards, framework: str) -> None:
    version = getattr(sys.modules.get(framework), "__version__", "")
    with patching(f"{framework} {version}".strip()):
        importlib.import_module(f".{framework}.install", __package__).install(cards)
