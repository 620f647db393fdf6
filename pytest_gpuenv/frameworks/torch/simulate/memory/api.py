"""Answers the functions of `torch.cuda` and `torch.accelerator` that are about a card's memory."""

import contextlib
import functools
import itertools
from typing import Any, Dict, Iterator, Tuple

import torch

from pytest_gpuenv.simulate import runtime
from pytest_gpuenv.simulate.errors import limit, note_unmodelled
from pytest_gpuenv.simulate.start import replace_public, returning

from .. import private
from ..tags import card_named
from . import accounts
from .allocator import Allocator
from .allocator_settings import change_settings, loaded_backend

__tracebackhide__ = True
_FIGURES = {
    "memory_allocated": "allocated",
    "max_memory_allocated": "peak_allocated",
    "memory_reserved": "reserved",
    "max_memory_reserved": "peak_reserved",
}


def install() -> None:
    """PyTorch's own `memory_stats`, `memory_summary` and older names build on these functions."""
    functions: Dict[str, Any] = {
        **{name: functools.partial(_figure, figure) for name, figure in _FIGURES.items()},
        **dict.fromkeys(["mem_get_info", "get_memory_info"], _free_and_total),
        **dict.fromkeys(["empty_host_cache", "ipc_collect"], returning(None)),
        "device_memory_used": _used,
        "memory_stats_as_nested_dict": _nested_statistics,
        "empty_cache": accounts.empty_cache,
        "reset_peak_memory_stats": lambda device=None: _allocator(device).reset_peaks(),
        "reset_accumulated_memory_stats": _reset_totals,
        "set_per_process_memory_fraction": _set_fraction,
        "get_per_process_memory_fraction": _fraction,
        "get_allocator_backend": returning(loaded_backend()),
        "caching_allocator_enable": _enable_caching,
        "caching_allocator_disabled": _without_caching,
        "change_current_allocator": lambda allocator: note_unmodelled("a pluggable allocator"),
        "use_mem_pool": _use_pool,
    }
    for module in torch.cuda, torch.cuda.memory:
        replace_public(module, **functions)
        for kind in MemPool, CUDAPluggableAllocator:
            setattr(module, kind.__name__, kind)
    accelerator = getattr(torch, "accelerator", None)
    for module in accelerator, getattr(accelerator, "memory", None):
        replace_public(module, **functions, memory_stats=torch.cuda.memory_stats)
    for name in private.SET_ALLOCATOR_SETTINGS:
        private.native_functions[name] = lambda text: _change_settings(text)


def _allocator(device: Any) -> Allocator:
    card = card_named(device)
    if card < 0:
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return accounts.allocator_of(card)


def _figure(name: str, device: Any = None) -> int:
    """Asking does not start CUDA, so a process may still fork afterwards."""
    return getattr(_allocator(device), name) if runtime.has_started() else 0


def _nested_statistics(device: Any = None) -> Dict[str, Any]:
    if not runtime.has_started():
        return {}
    allocator = _allocator(device)
    assert allocator.statistics
    return allocator.statistics.nested(allocator.settings.max_split_size)


def _reset_totals(device: Any = None) -> None:
    statistics = _allocator(device).statistics
    assert statistics
    statistics.reset_totals()


def _used(device: Any = None) -> int:
    """Return the bytes in use. Unlike a card, this does not know of other processes."""
    reserved = _figure("reserved", device)
    return runtime.cards.context + reserved if runtime.has_started() else 0


def _free_and_total(device: Any = None) -> Tuple[int, int]:
    cards = runtime.cards
    return max(cards.memory - cards.context - _allocator(device).reserved, 0), cards.memory


def _set_fraction(fraction: Any, device: Any = None) -> None:
    allocator = _allocator(device)
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    allocator.settings = allocator.settings._replace(memory_fraction=fraction)


def _fraction(device: Any = None) -> float:
    fraction = _allocator(device).settings.memory_fraction
    return 1.0 if fraction is None else fraction


def _change_settings(text: str) -> None:
    """Change the settings of every card's allocator. Each keeps its own share of its card."""
    settings = change_settings(text)
    for allocator in map(accounts.allocator_of, list(accounts.by_card)):
        allocator.settings = settings._replace(memory_fraction=allocator.settings.memory_fraction)


# Other allocators. Their memory is counted as if the caching allocator held it.


def _enable_caching(value: bool = True) -> None:
    if not value:
        note_unmodelled("CUDA without its caching allocator")


@contextlib.contextmanager
def _without_caching() -> Iterator[None]:
    _enable_caching(False)
    yield


@contextlib.contextmanager
def _use_pool(pool: "MemPool", device: Any = None) -> Iterator[None]:
    note_unmodelled("a torch.cuda.MemPool")
    pool._users += 1
    try:
        yield
    finally:
        pool._users -= 1


class MemPool:
    _numbers = itertools.count(1)

    def __init__(self, *_: Any, **__: Any) -> None:
        self.id, self._users = (0, next(self._numbers)), 1

    def use_count(self) -> int:
        return self._users

    def snapshot(self, *_: Any, **__: Any) -> Any:
        raise limit("a snapshot of the card's memory")


class CUDAPluggableAllocator:
    """Leaves the user's library unloaded, since it would call the real CUDA."""

    def __init__(self, path_to_so_file: str, alloc_fn_name: str, free_fn_name: str) -> None:
        pass

    def allocator(self) -> "CUDAPluggableAllocator":
        return self
