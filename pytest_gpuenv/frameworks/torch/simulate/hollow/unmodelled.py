"""Notices when a hollow run uses a library whose memory on the card is not modelled.

An import is no use, since transformers imports whatever is installed. A library is used if one of
its layers or optimizers is made, one of its entry points is called, or the job fails for it.
"""

import functools
import re
import sys
import traceback
from typing import Any, Callable, Iterable, Optional

from pytest_gpuenv.core.frames import PROJECT, is_user_file, stack_of_traceback, user_location
from pytest_gpuenv.core.patches import wrap
from pytest_gpuenv.simulate.errors import note_unmodelled, on_failure
from pytest_gpuenv.simulate.start import patch_once_imported

__tracebackhide__ = True
_FSDP, _DTENSOR = "FSDP", "DTensor and tensor parallelism"
_NAMES = {
    "apex": "apex",
    "aqlm": "AQLM",
    "auto_gptq": "GPTQ",
    "awq": "AWQ",
    "bitsandbytes": "bitsandbytes",
    "colossalai": "Colossal-AI",
    "deepspeed": "DeepSpeed",
    "fairscale": "FairScale",
    "flash_attn": "flash-attn",
    "flash_attn_interface": "flash-attn",
    "gptqmodel": "GPTQ",
    "hqq": "HQQ",
    "liger_kernel": "Liger",
    "megatron": "Megatron",
    "nvidia.dali": "DALI",
    "optimum.quanto": "quanto",
    "quanto": "quanto",
    "sglang": "SGLang",
    "torch.distributed.fsdp": _FSDP,
    "torch.distributed.tensor": _DTENSOR,
    "torchao": "torchao",
    "transformer_engine": "Transformer Engine",
    "unsloth": "Unsloth",
    "vllm": "vLLM",
    "xformers": "xformers",
}
# For each module, a pattern of the functions and classes whose call uses its library.
_ENTRY_POINTS = {
    "apex.amp": "initialize",
    "bitsandbytes": r"matmul\w*",
    "bitsandbytes.functional": r"(de)?quantize\w*",
    "deepspeed": "initialize|init_inference",
    "deepspeed.runtime.zero.partition_parameters": "Init",
    "flash_attn": r"flash_attn_\w+",
    "flash_attn.flash_attn_interface": r"flash_attn_\w+",
    "flash_attn_interface": r"flash_attn_\w+",
    "liger_kernel.transformers.functional": r"liger_\w+",
    "liger_kernel.transformers.monkey_patch": r"_?apply_liger_kernel\w*",
    "nvidia.dali.pipeline": "Pipeline",
    "optimum.quanto": r"(re)?quantize\w*",
    "torch.distributed._composable.fsdp": "fully_shard",  # before 2.6
    "torch.distributed.fsdp": "fully_shard",
    "torch.distributed.tensor": r"distribute_\w+|empty|full|ones|randn?|zeros",
    "torch.distributed.tensor.parallel": "parallelize_module",
    "torchao.quantization": "quantize_|autoquant",
    "torchao.quantization.quant_api": "quantize_",
    "transformer_engine.pytorch": "(fp8_)?autocast",
    "vllm.engine.arg_utils": "EngineArgs",
    "vllm.entrypoints.llm": "LLM",
    "xformers.ops": r"memory_efficient_attention\w*|swiglu\w*",
    "xformers.ops.fmha": r"memory_efficient_attention\w*",
}
# The same for modules that ask for a library on the user's behalf, with that library's name.
_REQUESTS = (
    ("accelerate.utils.dataclasses", "DeepSpeedPlugin", "DeepSpeed"),
    ("accelerate.utils.dataclasses", "FullyShardedDataParallelPlugin", _FSDP),
    ("accelerate.utils.dataclasses", "MegatronLMPlugin", "Megatron"),
    ("accelerate.utils.dataclasses", "TERecipeKwargs", "Transformer Engine"),
    ("jax._src.xla_bridge", "_init_backend", "JAX"),  # It takes most of a card as it starts.
    ("transformers.integrations.tensor_parallel", "initialize_tensor_parallelism", _DTENSOR),
)
# How other libraries spell these when they say that one is missing.
_SPELLINGS = {"autoawq": "AWQ", "flashattention": "flash-attn", "liger": "Liger", **_NAMES}


def install() -> None:
    """Call this before PyTorch is imported, since the other libraries may be imported first."""
    own = ((module, names, _library_of(module) or _FSDP) for module, names in _ENTRY_POINTS.items())
    for module, names, library in (*own, *_REQUESTS):
        patch_once_imported(module, functools.partial(_watch_entry_points, names, library))
    patch_once_imported("torch.nn.modules.module", lambda it: wrap(it.Module, "__init__", _init))
    patch_once_imported("torch.optim.optimizer", lambda it: wrap(it.Optimizer, "__init__", _init))
    patch_once_imported("torch.distributed.tensor", _watch_dtensor)
    patch_once_imported("transformers.quantizers.base", _watch_quantizers)
    patch_once_imported("transformers.modeling_utils", _watch_attention)
    patch_once_imported("unsloth", lambda _: note_unmodelled("Unsloth"))  # The import patches much.
    for package in "lightning.pytorch", "pytorch_lightning":
        patch_once_imported(f"{package}.callbacks.batch_size_finder", _watch_batch_size_finder)
    on_failure.append(_explain_failure)


def _library_of(module: str) -> Optional[str]:
    """Return the name of the library that holds a module, unless that is the user's own code."""
    package = next((each for each in _NAMES if f"{module}.".startswith(f"{each}.")), None)
    return None if package is None or _is_the_projects(sys.modules.get(module)) else _NAMES[package]


def _is_the_projects(module: Any) -> bool:
    """A library that is installed from a clone elsewhere is still that library."""
    file = getattr(module, "__file__", None) or ""
    return file.startswith(PROJECT) and is_user_file(file)


def _note_use(library: Optional[str]) -> None:
    """Log a use, unless the library makes it while it is being imported."""
    if library:
        importing = (f for f, _ in traceback.walk_stack(None) if f.f_code.co_name == "<module>")
        if all(_library_of(f.f_globals.get("__name__", "")) is None for f in importing):
            note_unmodelled(library)


def _use(library: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _note_use(library)
    return original(*args, **kwargs)


def _watch_entry_points(pattern: str, library: str, module: Any) -> None:
    if _is_the_projects(module):
        return
    use = functools.partial(_use, library)
    for name, member in list(vars(module).items()):
        if re.fullmatch(pattern, name) and isinstance(member, type):
            wrap(member, "__init__", use)
        elif re.fullmatch(pattern, name) and callable(member):
            wrap(module, name, use)


def _init(init: Callable[..., None], instance: Any, *args: Any, **kwargs: Any) -> None:
    _note_use(_library_of_class(instance.__class__))
    init(instance, *args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _library_of_class(kind: type) -> Optional[str]:
    return _first_library(str(each.__module__) for each in kind.__mro__)


def _first_library(modules: Iterable[str]) -> Optional[str]:
    return next(filter(None, map(_library_of, modules)), None)


def _watch_dtensor(module: Any) -> None:
    if hasattr(module, "DTensor"):
        wrap(module.DTensor, "from_local", functools.partial(_use, _DTENSOR))
        module.DTensor.from_local = staticmethod(module.DTensor.from_local)


def _watch_quantizers(module: Any) -> None:
    def init(original: Any, quantizer: Any, quantization_config: Any, **options: Any) -> None:
        method = getattr(quantization_config, "quant_method", "its quantization_config")
        note_unmodelled(f"a model that is quantized by {getattr(method, 'value', method)}")
        original(quantizer, quantization_config, **options)

    wrap(module.HfQuantizer, "__init__", init)


def _watch_attention(module: Any) -> None:
    def init(original: Any, model: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        if "flash" in str(getattr(config, "_attn_implementation", "")):
            note_unmodelled("flash-attn")
        original(model, config, *args, **kwargs)

    wrap(module.PreTrainedModel, "__init__", init)


def _watch_batch_size_finder(module: Any) -> None:
    """It begins with the smallest batch, so the first steps say nothing of the job."""
    use = functools.partial(_use, "Lightning's search for a batch size")
    wrap(module.BatchSizeFinder, "scale_batch_size", use)


def _explain_failure(error: BaseException) -> None:
    """Log the library in which the job has failed, or which it lacks."""
    frames = traceback.walk_tb(error.__traceback__)
    library = _first_library(frame.f_globals.get("__name__", "") for frame, _ in frames)
    if library is None and isinstance(error, ImportError):
        library = _named_in(re.sub(r"\S*/\S*", "", str(error)))  # A path may hold any word.
    if library:
        note_unmodelled(library, user_location(stack_of_traceback(error.__traceback__)))


def _named_in(text: str) -> Optional[str]:
    for spelling, name in _SPELLINGS.items():
        pattern = re.sub(r"[._]", "[-._ ]?", spelling)
        if re.search(rf"(?<![a-z]){pattern}(?![a-z])", text, re.IGNORECASE):
            return name
    return None
