"""The cause behind an exception, from what the libraries say in it."""

import re
from typing import Iterator, Optional

from ..findings.finding import Finding
from ..findings.frames import stack_of_traceback, user_location
from .faults import crash_finding

_LONGEST_MESSAGE = 300
_CAUSES = (
    ("no-driver", r"libcuda\.so\.1: cannot open|Found no NVIDIA driver"),
    ("missing-cuda-library", r"lib(cu|nccl|nv)\w+\.so[.\d]*: cannot open shared object"),
    ("driver-too-old", r"driver on your system is too old|driver version is insufficient"),
    ("cudnn-version-mismatch", r"cuDNN version incompatibility|Loaded runtime CuDNN library"),
    ("unsupported-gpu-arch", r"no kernel image is available|CUDA_ERROR_(INVALID_PTX|NO_BINARY)"),
    ("protobuf-mismatch", r"Descriptors cannot (not )?be created directly"),
    ("numpy-abi-mismatch", r"compiled using NumPy 1\.x|multiarray failed to import|_ARRAY_API not"),
    ("numpy-abi-mismatch", r"numpy\.core\.umath failed to import|numpy\.dtype size changed"),
    ("device-side-assert", r"device-side assert triggered"),
    ("out-of-memory", r"CUDA (error: )?out of memory|OOM when allocating|CUDA_ERROR_OUT_OF_MEMORY"),
)
# After one of these, every later CUDA call in the process fails too.
_STICKY = re.compile(
    r"device-side assert|illegal memory access|illegal instruction was encountered"
    r"|misaligned address|unspecified launch failure|uncorrectable ECC"
    r"|CUDA_ERROR_(ASSERT|ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|LAUNCH_FAILED|MISALIGNED_ADDRESS)"
)


def exception_finding(error: BaseException, message: Optional[str] = None) -> Finding:
    """`message` says what failed; the exception then becomes the evidence."""
    stack = stack_of_traceback(error.__traceback__)
    if isinstance(error, SystemExit):
        code = error.code
        return crash_finding(code if isinstance(code, int) else int(code is not None), stack)
    cause, said = "exception", summarise(error)
    for line in _lines(error):
        known = next((name for name, pattern in _CAUSES if re.search(pattern, line)), None)
        if known:
            cause, said = known, line[:_LONGEST_MESSAGE]
            break
    return Finding(cause, message or said, [said] if message else [], user_location(stack))


def poisons_cuda(error: BaseException) -> bool:
    return any(_STICKY.search(line) for line in _lines(error))


def summarise(error: BaseException) -> str:
    return f"{type(error).__name__}: {_text(error)}".splitlines()[0][:_LONGEST_MESSAGE]


def _text(error: BaseException) -> str:
    try:
        return str(error).strip()
    except Exception:  # The user's own __str__ can fail.
        return ""


def _lines(error: BaseException) -> Iterator[str]:
    """The text of an exception and of those behind it. A failed assertion only quotes text."""
    link: Optional[BaseException] = error
    seen = set()
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if not isinstance(link, AssertionError):
            yield from (line.strip() for line in _text(link).splitlines())
        link = link.__cause__ or link.__context__
