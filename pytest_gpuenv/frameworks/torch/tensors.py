"""Reading tensors, without NumPy, which PyTorch does not require."""

import ctypes
import functools
import weakref
from typing import Any, Mapping, Optional

import torch

from ...simulate.start import running
from ...watch.outputs import NamedFingerprints
from ...watch.weights import Fingerprint, Weight


def device_of(tensor: Any, *others: Any) -> str:
    """`others` are the other arguments of the same kernel."""
    if running() and not tensor.is_meta:
        from ...simulate.torch.tags import card_in_kernel

        card = card_in_kernel([tensor, *others])
        return "cpu:0" if card < 0 else f"gpu:{card}"
    return _name_of(tensor.device)


@functools.lru_cache(maxsize=None)
def _name_of(device: Any) -> str:
    return "{}:{}".format("gpu" if device.type == "cuda" else device.type, device.index or 0)


def fingerprint(tensor: Any) -> Optional[Fingerprint]:
    """None for a tensor that has no values."""
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        return None
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):  # this rank's share of a distributed tensor
        tensor = tensor.to_local()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    host = tensor.to_dense().cpu().contiguous()
    memory = (ctypes.c_char * (host.numel() * host.element_size())).from_address(host.data_ptr())
    one_byte = host.element_size() == 1  # isfinite refuses float8
    return Fingerprint.of(memory, one_byte or bool(torch.isfinite(host).all()))


def as_weight(name: str, parameter: Any) -> Weight:
    """Its values outlast the model, for the last check. Its gradient and optimizer do not."""
    reference = weakref.ref(parameter)
    values = parameter.data

    def read() -> Optional[Fingerprint]:
        nonlocal values
        alive = reference()
        if alive is not None:  # Some optimizers, and `to`, give a parameter new memory.
            values = alive.data
        return fingerprint(values)

    return Weight(name, device_of(parameter), read)


def state_fingerprints(model: Any) -> Optional[NamedFingerprints]:
    state = model.state_dict() if isinstance(model, torch.nn.Module) else model
    if not isinstance(state, Mapping):
        return None
    tensors = [(str(name), value) for name, value in state.items() if torch.is_tensor(value)]
    return [(name, fingerprint(tensor)) for name, tensor in tensors] or None
