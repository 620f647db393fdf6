"""The settings of PyTorch's caching allocator, as PYTORCH_CUDA_ALLOC_CONF gives them.

The syntax and the errors are those of c10/core/AllocatorConfig.cpp and CUDAAllocatorConfig.cpp.
"""

import re
import sys
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from pytest_gpuenv.core.versions import older
from pytest_gpuenv.simulate import runtime
from pytest_gpuenv.simulate.errors import note_unmodelled, refusal

__tracebackhide__ = True
MIB = 1024**2
_INTERVALS = 16  # The powers of two from 1 MiB that can each have their own rounding.
_NEWEST_KNOWN = "2.14"
# These never change what the card holds, so their values are only checked.
_IDLE_SWITCHES = (
    *("release_lock_on_cudamalloc", "release_lock_on_hipmalloc", "pinned_free_catch_all"),
    *("pinned_use_cuda_host_register", "pinned_use_hip_host_register"),
    *("pinned_use_background_threads", "graph_capture_record_stream_reuse"),
)
_IDLE_NUMBERS = (
    *("pinned_num_register_threads", "pinned_reserve_segment_size_mb"),
    *("pinned_max_round_threshold_mb", "pinned_max_cached_size_mb"),
)


class Settings(NamedTuple):
    """The settings that change how much memory a job takes. Sizes are in bytes."""

    expandable_segments: bool = False
    large_segment_size: int = 20 * MIB
    max_split_size: int = sys.maxsize
    max_non_split_rounding: int = 20 * MIB
    #: Into how many steps sizes are rounded, for each power of two from 1 MiB. Empty for none.
    divisions: Tuple[int, ...] = ()
    garbage_collection_threshold: float = 0.0
    memory_fraction: Optional[float] = None
    backend: str = "native"
    #: The options that the model ignores although they may matter, as the user wrote them.
    unmodelled: Tuple[str, ...] = ()


_in_force: Optional[Settings] = None
_loaded_backend: Optional[str] = None


def loaded_backend() -> str:
    """Return the allocator's backend, which the first call fixes. PyTorch does so at its import."""
    global _loaded_backend
    if not _loaded_backend:
        is_async = re.search(r"backend\s*:\s*cudaMallocAsync", _text_in_environment())
        _loaded_backend = "cudaMallocAsync" if is_async else "native"
    return _loaded_backend


def settings_in_force() -> Settings:
    """Return the process's settings. PyTorch reads the environment once, as CUDA starts."""
    if _in_force:
        return _in_force
    if runtime.environment_at_start().get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        note_unmodelled("PYTORCH_NO_CUDA_MEMORY_CACHING")
    return _enforce(parse_settings(_text_in_environment(), Settings(backend=loaded_backend())))


def change_settings(text: str) -> Settings:
    """Apply `text` to the settings in force, as `_set_allocator_settings` does."""
    return _enforce(parse_settings(text, settings_in_force()))


def _enforce(settings: Settings) -> Settings:
    global _in_force
    _in_force = settings
    for option in settings.unmodelled:
        note_unmodelled(f"the allocator's option {option}")
    return settings


def _text_in_environment() -> str:
    environment = runtime.environment_at_start()
    # PyTorch 2.9 recommends the newer variable, but its CUDA allocator ignores it.
    newer = "" if older(_release(), "2.10") else environment.get("PYTORCH_ALLOC_CONF", "")
    return environment.get("PYTORCH_CUDA_ALLOC_CONF", newer)


def _release() -> str:
    return ".".join(getattr(sys.modules.get("torch"), "__version__", _NEWEST_KNOWN).split(".")[:2])


def parse_settings(text: str, earlier: Settings) -> Settings:
    """Return `earlier` as `text` changes it, or raise PyTorch's ValueError or RuntimeError.

    As in PyTorch, the options for splitting, rounding and collecting go back to their defaults.
    """
    options = list(_options(text))
    segment = earlier.large_segment_size
    for option in options:
        if option.key == "large_segment_size_mb":  # It comes first, since it bounds two others.
            segment = option.megabytes(11, "must be > 10 MB")
    settings = Settings(
        expandable_segments=earlier.expandable_segments,
        large_segment_size=segment,
        max_non_split_rounding=segment,
        memory_fraction=earlier.memory_fraction,
        backend=earlier.backend,
    )
    for option in options:
        settings = _apply(option, settings)
    return settings


class _Option(NamedTuple):
    """A key and its value, which is one token or those of a list with its opening bracket."""

    key: str
    tokens: List[str]
    position: int  # of the value, among all tokens

    @property
    def value(self) -> str:
        if not self.tokens:
            raise _bad(RuntimeError, "Index out of bounds in ConfigTokenizer")
        return self.tokens[0]

    def switch(self) -> bool:
        if self.value not in ("True", "False"):
            where = f"at index {self.position} in ConfigTokenizer"
            raise _bad(ValueError, f"Expected 'True' or 'False' {where} but got '{self.value}'")
        return self.value == "True"

    def megabytes(self, least: int, complaint: str) -> int:
        number = _whole_number(self.value)
        _require(number >= least, f"CachingAllocator option {self.key} {complaint}")
        return min(number * MIB, sys.maxsize)

    def fraction(self) -> float:
        found = re.match(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", self.value)
        if not found:
            raise _bad(RuntimeError, "stod")
        return float(found[0])


def _options(text: str) -> Iterator[_Option]:
    """Split a text into options. Like PyTorch, this takes any token for a colon or a comma."""
    tokens, start = re.findall(r"[][,:]|[^][,:]+", re.sub(r"\s", "", text)), 0
    while start < len(tokens):
        end = start + 3
        if tokens[start + 2 : end] == ["["]:
            if "]" not in tokens[end:]:
                raise _bad(RuntimeError, "Expected closing bracket ']' in ConfigTokenizer")
            end = tokens.index("]", end) + 1
        yield _Option(tokens[start], tokens[start + 2 : end], start + 2)
        start = end + 1


def _apply(option: _Option, settings: Settings) -> Settings:
    key, least = option.key, settings.large_segment_size // MIB
    too_small = f"too small, must be >= {least}"
    if key == "expandable_segments":
        return settings._replace(expandable_segments=option.switch())
    if key == "max_split_size_mb":
        return settings._replace(max_split_size=option.megabytes(least, too_small))
    if key == "max_non_split_rounding_mb":
        return settings._replace(max_non_split_rounding=option.megabytes(least, too_small))
    if key == "roundup_power2_divisions":
        return settings._replace(divisions=_divisions(option, settings.divisions))
    if key == "garbage_collection_threshold":
        share = option.fraction()
        _require(0 < share < 1, "garbage_collect_threshold is invalid, set it in (0.0, 1.0)")
        return settings._replace(garbage_collection_threshold=share)
    if key == "per_process_memory_fraction":
        share = option.fraction()
        _require(0 <= share <= 1, f"{key} is invalid, set it in [0.0, 1.0]")
        return settings._replace(memory_fraction=share)
    if key == "backend":
        is_known = option.value in ("native", "cudaMallocAsync")
        _require(is_known, "Unknown allocator backend, options are native and cudaMallocAsync")
        if option.value != settings.backend:
            mismatch = (
                "Allocator backend parsed at runtime != allocator backend parsed at load time"
            )
            raise _bad(RuntimeError, f"{mismatch}, {option.value} != {settings.backend}")
    if _may_matter(option):
        return settings._replace(unmodelled=(*settings.unmodelled, f"{key}:{option.value}"))
    return settings


def _may_matter(option: _Option) -> bool:
    """Check an option that the model does not follow, and say whether that could mislead."""
    key = option.key
    if key == "backend":
        return option.value != "native"
    if key == "throw_on_cudamalloc_oom":
        return option.switch()
    if key in _IDLE_SWITCHES:
        option.switch()
    elif key in _IDLE_NUMBERS:
        number = _whole_number(option.value)
        if key == "pinned_num_register_threads":
            complaint = f"Number of register threads has to be power of 2, got {number}"
            _require(_is_power_of_two(number), complaint)
    elif key != "large_segment_size_mb":
        may_be_new = older(_NEWEST_KNOWN, _release()) and key.isidentifier()
        _require(may_be_new, f"Unrecognized key '{key}' in CUDA allocator config.")
        return True
    return False


def _divisions(option: _Option, earlier: Tuple[int, ...]) -> Tuple[int, ...]:
    """Parse one number for all sizes, or a list for sizes in MiB, as in "[256:1,512:2,>:8]"."""
    complaint = "For roundups, the divisions has to be power of 2 "
    if option.value != "[":
        _require(_is_power_of_two(_whole_number(option.value)), complaint)
        return (_whole_number(option.value),) * _INTERVALS
    given: Dict[int, int] = {}
    last: Optional[int] = None
    for entry in _options("".join(option.tokens[1:-1])):
        steps = _whole_number(entry.value)
        _require(not steps or _is_power_of_two(steps), f"{complaint}or 0 to disable roundup ")
        if entry.key == ">":
            intervals = range((last or 0) + 1, _INTERVALS)
        else:
            size = _whole_number(entry.key)
            _require(_is_power_of_two(size), "For roundups, the intervals have to be power of 2 ")
            interval = min(size.bit_length(), _INTERVALS) - 1
            intervals, last = range(0 if last is None else interval, interval + 1), interval
        given.update(dict.fromkeys(intervals, steps))
    return tuple(given.get(at, steps) for at, steps in enumerate(earlier or [0] * _INTERVALS))


def _whole_number(token: str) -> int:
    """Read a number as C++ does: what follows its digits is ignored, and a negative one wraps."""
    found = re.match(r"[+-]?0*[0-9]{1,20}(?![0-9])", token)
    if not found or abs(int(found[0])) >= 1 << 64:
        raise _bad(RuntimeError, "stoull")
    return int(found[0]) % (1 << 64)


def _is_power_of_two(number: int) -> bool:
    return number > 0 and not number & (number - 1)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise _bad(ValueError, complaint)


def _bad(kind: type, message: str) -> Exception:
    evidence = "PyTorch refuses these settings of its allocator; see PYTORCH_CUDA_ALLOC_CONF"
    return refusal(kind, message, evidence)
