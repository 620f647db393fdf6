"""DLPack between CuPy and the other simulated frameworks, which thinc's wrappers rely on."""

import functools
import importlib
from typing import Any

from ..errors import patching
from ..start import imports
from .compute import Function
from .exchange import Exported, adopt, export_limit
from .storage import DeviceArray


def build() -> None:
    imports.when_imported("torch", _to_torch)
    imports.when_imported("tensorflow", _to_tensorflow)


def _to_torch(name: str) -> None:
    with patching("DLPack between CuPy and PyTorch"):
        torch, dlpack = map(importlib.import_module, [name, "torch.utils.dlpack"])
        for module in torch, dlpack:
            _wrap(module, "from_dlpack", _as_tensor)
            _wrap(module, "to_dlpack", _export_tensor)


def _to_tensorflow(name: str) -> None:
    with patching("DLPack between CuPy and TensorFlow"):
        experimental = getattr(importlib.import_module(name), "experimental", None)
        _wrap(getattr(experimental, "dlpack", None), "from_dlpack", _refuse_ours)


def _wrap(owner: Any, name: str, wrapper: Function) -> None:
    original = getattr(owner, name, None)
    if original:
        setattr(owner, name, functools.wraps(original)(functools.partial(wrapper, original)))


def _as_tensor(original: Function, source: Any, *args: Any, **options: Any) -> Any:
    """The tensor shares the array's memory, as on a card."""
    array = source.array if isinstance(source, Exported) else source
    if not isinstance(array, DeviceArray):
        return original(source, *args, **options)
    import torch

    from ..torch.tags import holder_of, mark

    tensor = torch.from_numpy(array.backing)
    mark(holder_of(tensor), array.card)
    return tensor.to(options.get("device") or tensor.device, copy=bool(options.get("copy")))


def _export_tensor(original: Function, tensor: Any, *args: Any, **options: Any) -> Any:
    array = adopt(tensor)
    return original(tensor, *args, **options) if array is tensor else Exported(array)


def _refuse_ours(original: Function, dlcapsule: Any) -> Any:
    if isinstance(dlcapsule, Exported):
        raise export_limit()
    return original(dlcapsule)
