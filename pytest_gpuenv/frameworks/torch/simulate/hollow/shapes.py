"""Predicts the results of an operator without computing them, by PyTorch's meta kernels."""

from typing import Any, Callable, Dict, List, Sequence, Tuple

import torch

from .. import private
from ..calls import names
from .tensors import Layout

__tracebackhide__ = True
_META = torch.device("meta")
# Such a result is first made at the size of the input, and its storage does not shrink with it.
_KEEP_THEIR_ELEMENTS = names("mse_loss smooth_l1_loss binary_cross_entropy col2im im2col")


class Predictor:
    """Predicts for one overload of an operator, and remembers each answer, since that is slow."""

    def __init__(self, operator: Any) -> None:
        self._operator, self._name = operator, private.name_of(operator)
        arguments = private.schema_of(operator).arguments
        self.takes_device = any(each.name == "device" and each.kwarg_only for each in arguments)
        self._known: Dict[Any, Any] = {}

    def __call__(self, args: Sequence[Any], kwargs: Dict[str, Any]) -> Any:
        """Return the results with a Layout for each tensor, or None if no meta kernel can tell."""
        if self._name == "index":
            args = args[0], _without_masks(args[1])
        key = _key_of(args), tuple(kwargs), _key_of(kwargs.values()), torch.get_default_dtype()
        if key not in self._known:
            self._known[key] = self._run_on_meta(args, kwargs)
        return self._known[key]

    def _run_on_meta(self, args: Sequence[Any], kwargs: Dict[str, Any]) -> Any:
        args, kwargs = private.tree_map_only(torch.Tensor, _on_meta, (args, kwargs))
        options = {**kwargs, "device": _META} if self.takes_device else kwargs
        if "generator" in options:
            options = {**options, "generator": None}
        try:
            result = self._operator(*args, **options)
        except Exception:  # If the call itself is wrong, the real kernel says so in its own words.
            return None
        if self._name in _KEEP_THEIR_ELEMENTS:
            return Layout.of(result)._replace(size=max(args[0].nbytes, result.nbytes))
        return _map(result, lambda each: Layout.of(each) if torch.is_tensor(each) else each)


def _without_masks(indices: Sequence[Any]) -> List[Any]:
    """Turn each mask into the indices that it selects, as the kernel does."""
    is_mask = (each is not None and each.dtype in (torch.bool, torch.uint8) for each in indices)
    groups = (each.nonzero().unbind(1) if mask else [each] for each, mask in zip(indices, is_mask))
    return [each for group in groups for each in group]


def _key_of(values: Any) -> Tuple[Any, ...]:
    return tuple(
        (each.shape, each.stride(), each.dtype)
        if isinstance(each, torch.Tensor)
        else _key_of(each)
        if isinstance(each, (list, tuple))
        else (type(each), None if isinstance(each, private.GENERATOR) else each)
        for each in values
    )


def _on_meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)


def _map(results: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(results, (list, tuple)) and not isinstance(results, Layout):
        mapped = [_map(each, function) for each in results]
        return mapped if isinstance(results, list) else tuple(mapped)
    return function(results)


def map_layouts(function: Callable[[Any], Any], results: Any) -> Any:
    return _map(results, lambda each: function(each) if isinstance(each, Layout) else each)


def layouts_in(results: Any) -> List[Layout]:
    found: List[Layout] = []
    map_layouts(found.append, results)
    return found
