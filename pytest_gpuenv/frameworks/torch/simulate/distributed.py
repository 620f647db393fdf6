"""Supports several cards: gloo stands in for NCCL, and Python for DataParallel's native copies."""

import functools
import inspect
import socket
import sys
import zlib
from typing import Any, Callable, Dict, List, Optional, Sequence, Set, Tuple

import torch
from torch import distributed

from pytest_gpuenv.core.patches import wrap
from pytest_gpuenv.simulate import runtime
from pytest_gpuenv.simulate.errors import refusal
from pytest_gpuenv.simulate.start import replace_public, returning

from . import private
from .calls import names
from .hollow.tensors import LEAST_FLOATS, NUMBERS, add_taint, is_plain
from .memory.accounts import GRADIENTS, HOLLOW, counted_as
from .memory.workspaces import allow_for
from .tags import HOST, WorkingOn, card_named, card_of, device_of_card, highest_card, holder_of

__tracebackhide__ = True
_COLLECTIVES = names(
    """all_reduce broadcast reduce all_gather all_gather_into_tensor all_gather_single
    reduce_scatter reduce_scatter_tensor reduce_scatter_single all_to_all all_to_all_single"""
)
# NCCL allocates outside PyTorch, by the machine's topology. This is a generous guess.
_NCCL_BUFFERS = 512 * 1024**2
_asked_for_nccl: Set[Any] = set()  # process groups
_with_nccl_for_cards: Set[Any] = set()  # These may also have gloo for tensors on the host.
_cards_compared: Set[Any] = set()
_cards_of_reducers: Dict[int, int] = {}  # by id
_IN_PLACE_COLLECTIVES = names("allreduce_ broadcast_")


def install() -> None:
    wrap(*private.GROUP_TENSORS, _group)
    private.native_functions[private.BROADCAST] = _broadcast
    private.native_functions[private.BROADCAST_COALESCED] = _broadcast_coalesced
    private.native_functions[private.SCATTER] = _scatter
    private.native_functions[private.GATHER] = _gather
    if not distributed.is_available():
        return
    for module in distributed, distributed.distributed_c10d:
        wrap(module, "init_process_group", _over_gloo)
        wrap(module, "new_group", _over_gloo)
        wrap(module, "barrier", _barrier)
    replace_public(distributed, is_nccl_available=returning(True))
    wrap(distributed, "get_backend", lambda get, group=None: _asked_backend(group) or get(group))
    for name in "all_gather_into_tensor", "all_gather_single":
        if hasattr(distributed, name):
            wrap(distributed, name, _gather_into)
    wrap(distributed, "all_gather", _gather_any_sizes)
    for name in filter(functools.partial(hasattr, distributed), _COLLECTIVES):
        wrap(distributed, name, _only_from_cards)
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _init_ddp)
    for target in private.BUCKET_MAKERS:
        wrap(*target, _make_buckets)
    for operator in private.operators("c10d") if HOLLOW else ():
        if private.name_of(operator) in _IN_PLACE_COLLECTIVES:
            private.register(operator, private.COUNTING, functools.partial(_skip_large, operator))


def _over_gloo(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    backend = call.arguments.get("backend")
    uses_nccl = "nccl" in str(backend).lower() or backend is None
    if backend is None and distributed.is_initialized():
        uses_nccl = distributed.group.WORLD in _with_nccl_for_cards
    elif uses_nccl:
        call.arguments.update(backend="gloo", pg_options=None)
    bound_to = call.arguments.pop("device_id", None)
    group = original(*call.args, **call.kwargs)
    known_as = group or distributed.group.WORLD
    if not isinstance(known_as, distributed.ProcessGroup):  # This rank is not in the new group.
        return group
    if backend == "nccl":
        _asked_for_nccl.add(known_as)
    if uses_nccl:
        _with_nccl_for_cards.add(known_as)
        allow_for("NCCL's buffers", _NCCL_BUFFERS if known_as.size() > 1 else 0)
    if bound_to is not None and group is None:  # NCCL then connects at once.
        _require_own_card(None, card_named(bound_to))
    return group


def _require_own_card(group: Any, card: int) -> None:
    """Refuse two ranks on one card, as NCCL does when a group first communicates."""
    group = group or distributed.group.WORLD
    if card < 0 or group not in _with_nccl_for_cards or group in _cards_compared:
        return
    _cards_compared.add(group)
    # Ranks may see different cards as cuda:0, and may be on different machines.
    own = [zlib.crc32(socket.gethostname().encode()), runtime.physical_card(card)]
    with private.DisableTorchFunction():
        gathered = [torch.tensor(own, device="cpu") for _ in range(group.size())]
        distributed.distributed_c10d.all_gather(gathered, torch.tensor(own, device="cpu"), group)
    sharing = [rank for rank, each in enumerate(gathered) if each.tolist() == own]
    if len(sharing) > 1:
        message = "Duplicate GPU detected : rank {} and rank {} both on CUDA device {}"
        error = getattr(distributed, "DistBackendError", RuntimeError)
        raise refusal(
            error, message.format(*sharing[:2], own[1]), "NCCL needs a card for each rank"
        )


def _init_ddp(init: Callable[..., None], ddp: Any, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(init).bind(ddp, *args, **kwargs).arguments
    if given.get("device_mesh") is None and isinstance(given["module"], torch.nn.Module):
        weights, group = list(given["module"].parameters()), given.get("process_group")
        if _asked_backend(group) and {each.device.type for each in weights} == {"cpu"}:
            raise _nccl_refuses_the_host()
        _require_own_card(group, highest_card(weights))
    init(ddp, *args, **kwargs)


def _make_buckets(make: Callable[..., Any], reducer: Any, *args: Any) -> Any:
    """Count the buckets of DDP's gradients, which native code allocates on the weights' card."""
    if args:  # It is being made, for these weights.
        _cards_of_reducers[id(reducer)] = highest_card(args[0])
    with WorkingOn(_cards_of_reducers[id(reducer)]), counted_as(GRADIENTS):
        return make(reducer, *args)


def _skip_large(operator: Any, tensors: List[Any], *args: Any) -> Any:
    """Send no large tensor in a hollow run. Ranks must agree on that, so the size alone decides."""
    with private.DisableTorchFunction():
        if not any(
            is_plain(t) and t.is_floating_point() and t.nbytes >= LEAST_FLOATS for t in tensors
        ):
            with private.ExcludeKeys(private.COUNTING_SET):
                return operator(tensors, *args)
        for tensor in tensors:
            add_taint(holder_of(tensor), NUMBERS)
        return tensors, private.finished_work(tensors)


def _nccl_refuses_the_host() -> Exception:
    message = "No backend type associated with device type cpu"
    return refusal(RuntimeError, message, "NCCL takes only tensors that are on a card")


def _asked_backend(group: Any) -> Optional[str]:
    return "nccl" if (group or distributed.group.WORLD) in _asked_for_nccl else None


def _only_from_cards(collective: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Refuse a host tensor or a shared card in a collective of an NCCL group, as NCCL does.

    PyTorch's own calls may pass host tensors, since they see that the group uses gloo.
    """
    given = inspect.signature(collective).bind(*args, **kwargs).arguments
    group, card = given.get("group"), highest_card(list(given.values())[:2])
    is_torch = sys._getframe(2).f_globals.get("__name__", "").startswith("torch.")
    if card < 0 and _asked_backend(group) and not is_torch:
        raise _nccl_refuses_the_host()
    _require_own_card(group, card)
    return collective(*args, **kwargs)


def _gather_into(gather: Any, output_tensor: Any, input_tensor: Any, *args: Any, **kw: Any) -> Any:
    """Flatten the tensors of an all-gather, since gloo lacks NCCL's support for other shapes."""
    return gather(output_tensor.view(-1), input_tensor.reshape(-1), *args, **kw)


def _gather_any_sizes(
    gather: Any, tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False
) -> Any:
    """Gather tensors of different sizes as NCCL does, by one broadcast from each rank."""
    group = group or distributed.group.WORLD
    if group not in _with_nccl_for_cards or len({each.shape for each in tensor_list}) < 2:
        return gather(tensor_list, tensor, group, async_op)
    with torch.no_grad():
        tensor_list[group.rank()].copy_(tensor)
    for rank, each in zip(distributed.get_process_group_ranks(group), tensor_list):
        work = distributed.distributed_c10d.broadcast(each, rank, group, async_op=True)
        work.wait()
    return work if async_op else None


def _barrier(barrier: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    kwargs.pop("device_ids", None)
    return barrier(*args[:2], **kwargs)


def _group(group: Callable[..., Any], lists: Sequence[Sequence[Any]], with_indices: bool) -> Any:
    """Group an optimizer's tensors by dtype and by the simulated cards of the first list."""
    places: Dict[int, List[int]] = {}
    for index, tensor in enumerate(lists[0] if lists else ()):
        places.setdefault(card_of(tensor), []).append(index)
    groups = {}
    for card, indices in places.items():
        chosen = [[each[index] for index in indices] if each else [] for each in lists]
        for (device, dtype), (grouped, inner) in group(chosen, with_indices).items():
            key = device if card < 0 else device_of_card(card), dtype
            groups[key] = grouped, [indices[index] for index in inner]
    return groups or group(lists, with_indices)


def _broadcast(tensor: Any, devices: Sequence[int]) -> List[Any]:
    return [tensor.cuda(device) for device in devices]


def _broadcast_coalesced(tensors: Sequence[Any], devices: Sequence[int], _: int) -> List[Any]:
    return [[tensor.cuda(device) for tensor in tensors] for device in devices]


def _scatter(tensor: Any, devices: Sequence[int], sizes: Any, dim: int, _: Any) -> Tuple[Any, ...]:
    chunks = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
    return tuple(chunk.cuda(device) for chunk, device in zip(chunks, devices))


def _gather(tensors: Sequence[Any], dim: int, destination: Any) -> Any:
    card = HOST if destination == HOST else card_named(destination)
    return torch.cat([each.cpu() if card == HOST else each.cuda(card) for each in tensors], dim)
