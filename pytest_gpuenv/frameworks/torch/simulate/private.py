"""Every private name of PyTorch and of Python that the simulated PyTorch uses.

They are looked up on import, before anything is patched, but for those whose comments say when.
If one has moved, the exception that names it becomes a limit, which makes the run inconclusive.
"""

import contextlib
import ctypes
import functools
import importlib.util
import threading
from typing import Any, Callable, Dict, Iterator, List, Tuple

import torch
from torch._subclasses import meta_utils
from torch.cuda import jiterator
from torch.nn.parallel import comm
from torch.utils import _device, _python_dispatch, _pytree

from pytest_gpuenv.core.patches import Target


def _target(owner: Any, name: str) -> Target:
    getattr(owner, name)
    return owner, name


def _used_by(function: Any, name: str) -> str:
    """Return `name` after checking that `function` uses it, for a name that cannot be looked up."""
    if name not in function.__code__.co_names:
        raise AttributeError(f"{function.__module__}.{function.__qualname__} does not use {name}")
    return name


def _module_name(name: str) -> str:
    if importlib.util.find_spec(name) is None:
        raise ImportError(f"No module named {name!r}")
    return name


# Tensors and storages
TensorBase = torch._C.TensorBase
storage_of = TensorBase.untyped_storage
sparse_values = TensorBase._values
is_transform_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
is_batch_of_gradients = torch._C._functorch.is_legacy_batchedtensor
unwrap_transform = torch._C._functorch.get_unwrapped
format_tensor = torch._tensor_str._str
import_dotted_name = torch._utils._import_dotted_name
weak_reference = torch.UntypedStorage._weak_ref
storage_from_weak_reference = torch.UntypedStorage._new_with_weak_ptr
free_weak_reference = torch.UntypedStorage._free_weak_ref
hide_from_collector = ctypes.pythonapi.PyObject_GC_UnTrack
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only

# Dispatch
DisableTorchFunction = torch._C.DisableTorchFunction
DisableTorchFunctionSubclass = torch._C.DisableTorchFunctionSubclass
OPERATOR_TYPES = torch._ops.OpOverload, torch._ops.OpOverloadPacket
PARSE_TO = torch._C._nn._parse_to.__name__
function_modes = torch.overrides._get_current_function_mode_stack
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
factory_functions = _device._device_constructors
DEFAULT_DEVICE = _target(_device, "CURRENT_DEVICE")
DEFAULT_DEVICE_MODE = _target(_device.DeviceContext, "__torch_function__")
THREAD_MAIN = _target(threading.Thread, "_bootstrap_inner")
RUN_BACKWARD = [_target(m, "_engine_run_backward") for m in (torch.autograd, torch.autograd.graph)]

# Kernels in Python
DispatchKey = torch._C.DispatchKey
#: Two of the dispatcher's keys that PyTorch leaves to other libraries. The first lies between
#: autograd and the CPU's kernels, and the second above autograd, beside autocast.
COUNTING, CASTING = "Fake", "DeferredInit"
COUNTING_KEY, CASTING_KEY = map(torch._C._dispatch_key_parse, (COUNTING, CASTING))
include_key = torch._C._dispatch_tls_set_dispatch_key_included
COUNTING_SET, CASTING_SET = map(torch._C.DispatchKeySet, (COUNTING_KEY, CASTING_KEY))
ExcludeKeys = torch._C._ExcludeDispatchKeyGuard
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_operator_names = torch._C._dispatch_get_all_op_names
_backward_pass_id = torch._C._current_graph_task_id
are_transforms_active = torch._C._are_functorch_transforms_active
tensor_use_count = TensorBase._use_count
# The CPU build of 2.5 lacks this. There every storage counts as shared, which is the safe side.
_storage_use_count = getattr(torch._C, "_storage_Use_Count", lambda _: 1 << 30)
SOFTMAX_DERIVATIVES = torch._softmax_backward_data, torch._log_softmax_backward_data
math_attention = torch.ops.aten._scaled_dot_product_attention_math.default
GENERATOR = torch._C.Generator  # The public name is replaced.
_dispatch_mode_count = torch._C._len_torch_dispatch_stack
_dispatch_mode = _python_dispatch._get_current_dispatch_mode
_without_dispatch_mode = _python_dispatch._pop_mode_temporarily
_FORWARD_LEVEL = _target(torch.autograd.forward_ad, "_current_level")
_SCHEMA, _CALL_WITH_KEY = (_target(math_attention, name)[1] for name in ("_schema", "_op_dk"))
_STORAGE_ADDRESS = _target(torch.UntypedStorage, "_cdata")[1]
MODULE_CALL = torch.nn.Module._call_impl.__code__
# The public class would remove its kernels at exit, before the user's last code has run.
_libraries = {name: torch._C._dispatch_library("IMPL", name, "") for name in ("_", "aten", "c10d")}


def operators(namespace: str = "aten") -> Iterator[Any]:
    """Yield each overload of each operator."""
    for full_name in _operator_names():
        space, _, name = full_name.partition("::")
        if space == namespace:
            packet, _, overload = name.partition(".")
            yield getattr(getattr(getattr(torch.ops, space), packet), overload or "default")


def name_of(operator: Any) -> str:
    """Return the name that all overloads of an operator share."""
    return operator.overloadpacket.__name__


def schema_of(operator: Any) -> Any:
    return getattr(operator, _SCHEMA)


def register(operator: Any, key: str, kernel: Callable[..., Any]) -> None:
    _libraries[operator.namespace].impl(operator.name().partition("::")[2], key, kernel, False)


def pass_others_through(key: str) -> None:
    _libraries["_"].fallback_fallthrough(key)


def as_composite(operator: Any) -> Callable[..., Any]:
    """Return the native function that computes an operator by calling others."""
    return functools.partial(
        getattr(operator, _CALL_WITH_KEY), DispatchKey.CompositeImplicitAutograd
    )


def handles_its_operators(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def may_have_saving_hooks() -> bool:
    """Return whether saved tensors may be dropped or moved, as by checkpointing."""
    newest_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # from 2.8
    return newest_hooks is None or newest_hooks(True) is not None


def is_differentiating_forward() -> bool:
    return getattr(*_FORWARD_LEVEL) >= 0


def has_users_dispatch_mode() -> bool:
    return bool(_dispatch_mode_count()) and not hasattr(_dispatch_mode(), "_mode_key")


def call_dispatch_mode(operator: Any, args: Any, kwargs: Any) -> Any:
    with _without_dispatch_mode() as mode:
        return mode.__torch_dispatch__(operator, (), args, kwargs)


def finished_work(result: Any) -> Any:
    """Return what a collective operator returns to say that it has ended with `result`."""
    future = torch.futures.Future()
    future.set_result(result)
    return _work_from_future(future).boxed()


def is_in_backward() -> bool:
    return _backward_pass_id() >= 0


def storage_use_count(storage: Any) -> int:
    return _storage_use_count(getattr(storage, _STORAGE_ADDRESS))


_schemas_named = torch._C._jit_get_schemas_for_operator


def positional_arguments(operator: str) -> List[List[Tuple[str, str]]]:
    """Return the name and type of each positional argument, for each overload of an operator."""
    spellings = operator, f"_{operator}", f"__{operator.rstrip('_')}__"
    schemas = next(filter(None, (_schemas_named(f"aten::{name}") for name in spellings)), ())
    return [[(a.name, str(a.type)) for a in each.arguments if not a.kwarg_only] for each in schemas]


if torch.distributed.is_available():
    _work_from_future = torch._C._distributed_c10d._create_work_from_future
    #: The native functions in which DDP allocates the buckets for its gradients.
    BUCKET_MAKERS = [
        _target(torch.distributed.Reducer, n) for n in ("__init__", "_rebuild_buckets")
    ]

# The attributes in which a module registers its members
PARAMETERS, BUFFERS, SUBMODULES = (
    _target(torch.nn.Module(), name)[1] for name in ("_parameters", "_buffers", "_modules")
)

RECURRENT_WEIGHTS = _used_by(torch.nn.RNNBase.flatten_parameters, "_flat_weights")

# CUDA
LAZY_INIT = _target(torch.cuda, "_lazy_init")
LAZY_CALL = _target(torch.cuda, "_lazy_call")
INITIALIZED = _target(torch.cuda, "_initialized")
IS_IN_BAD_FORK = _target(torch.cuda, "_is_in_bad_fork")
GET_ACCELERATOR = _target(torch._C, "_get_accelerator")
JITERATOR_CALL = _target(jiterator._JittedFunction, "__call__")
EXCHANGE_DEVICE = [_target(torch.cuda, n) for n in ("_exchange_device", "_maybe_exchange_device")]
if hasattr(getattr(torch, "accelerator", None), "device_index"):
    EXCHANGE_DEVICE.append(_target(torch._C, "_accelerator_exchangeDevice"))
    EXCHANGE_DEVICE.append(_target(torch._C, "_accelerator_maybeExchangeDevice"))
cudnn_module = torch.backends.cudnn.m
#: PyTorch itself does not call these, so a release that lacks one needs no patch for it.
CALLED_BY_USERS = ("_sleep",)
#: The native functions behind `_set_allocator_settings`: the first one, and that of later releases.
SET_ALLOCATOR_SETTINGS = (
    "_cuda_cudaCachingAllocator_set_allocator_settings",
    "_accelerator_setAllocatorSettings",
)
#: The module of the abstract bases of Stream and Event, before 2.6.
STREAM_BASES = "torch._streambase"

# Native functions that a CPU build lacks
BROADCAST = _used_by(comm.broadcast, "_broadcast")
BROADCAST_COALESCED = _used_by(comm.broadcast_coalesced, "_broadcast_coalesced")
SCATTER, GATHER = _used_by(comm.scatter, "_scatter"), _used_by(comm.gather, "_gather")
CUDNN_BENCHMARK_LIMIT = "_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit"
RAW_STREAM = "_cuda_getCurrentRawStream"
native_functions: Dict[str, Any] = vars(torch._C)

#: These are in `torch.serialization`, and are looked up only in a hollow run.
OPEN_WRITER, OPEN_READER = "_open_zipfile_writer", "_open_zipfile_reader"
SAVE, LEGACY_SAVE, LOAD = "_save", "_legacy_save", "_load"
#: What a TypedStorage wraps. Its public accessor warns.
UNTYPED_STORAGE = _used_by(torch.TypedStorage.untyped, "_untyped_storage")

#: Where a mesh keeps its device type. Before 2.10 that was a public attribute.
MESH_DEVICE_TYPE = "_device_type"

# Optimizers and compilers
GROUP_TENSORS = _target(torch._C, "_group_tensors_by_device_and_dtype")
SCRIPT_CALLS = [_target(c, "__call__") for c in (torch._C.ScriptFunction, torch._C.ScriptMethod)]
DESCRIBE_FOR_PLACEHOLDER = _target(meta_utils.MetaTensorDescriber, "describe_tensor")
DYNAMO = _module_name("torch._dynamo")
#: These are in `torch.utils.cpp_extension`, and are looked up once the user imports that.
BUILD_EXTENSION, IS_CUDA_FILE = "_jit_compile", "_is_cuda_file"


# The compiler takes seconds to import, so these are looked up once the user compiles.


def run_traced_node() -> Target:
    return _target(torch._dynamo.utils, "run_node")


def describe_traced_tensor() -> Target:
    return _target(torch._dynamo.variables.TensorVariable, "specialize")


def is_refusal_to_trace(error: Exception) -> bool:
    kinds = torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError
    return isinstance(error, kinds) or "found no compiled frames" in str(error)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Let TorchDynamo trace, without the function modes, whose code it would trace too."""
    dynamo, modes = torch._dynamo, [torch.overrides._pop_mode() for _ in function_modes()]
    stance = (
        dynamo.set_stance("default") if hasattr(dynamo, "set_stance") else contextlib.ExitStack()
    )
    try:
        with stance, dynamo.config.patch(disable=False, suppress_errors=False):
            yield
    finally:
        for mode in reversed(modes):
            torch.overrides._push_mode(mode)
