"""What libraries say when they fail, and the cause behind each wording."""

import re
from typing import Optional

# The first that matches wins.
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
    ("out-of-memory", r"RESOURCE_EXHAUSTED: Out of memory|Out of memory allocating"),
    ("out-of-memory", r"CU(BLAS|DNN)_STATUS_ALLOC_FAILED"),
    ("shared-memory-too-small", r"out of shared memory|insufficient shared memory \(shm\)"),
    ("shared-memory-too-small", r"unable to (write to file </torch_|allocate shared memory)"),
    ("checkpoint-device", r"Attempting to deserialize object on (a )?CUDA device"),
    ("cuda-after-fork", r"Cannot re-initialize CUDA in forked subprocess"),
    ("no-gpu-kernel", r"no supported kernel for GPU devices is available"),
    ("no-gpu-kernel", r"Could not run '.*' with arguments from the '\w*CUDA' backend"),
    ("device-unavailable", r"explicitly assigned to .* but available devices are"),
    ("device-unavailable", r"Could not satisfy device specification|Requested device .* not exist"),
    ("device-unavailable", r"Torch not compiled with CUDA|not linked with support for cuda dev"),
    ("device-unavailable", r"invalid device ordinal|No CUDA GPUs are available|Invalid device id"),
    ("device-unavailable", r"no CUDA-capable device is detected|No supported gpu backend found"),
    ("device-unavailable", r"You requested (gpu|GPU).* But your machine"),
    ("device-unavailable", r"(Unknown|Unable to initialize) backend:? '?(gpu|cuda)"),
    ("device-unavailable", r"Cannot use GPU, CuPy is not installed|No GPU devices detected"),
    ("device-mismatch", r"Expected all tensors to be on the same device"),
    ("device-mismatch", r"Input type \(.*(cuda|CUDA).*\) (and weight type .*)?should be the same"),
    ("device-mismatch", r"tensors are not at the same device|is not on the expected device"),
    ("device-mismatch", r"should be a 1D CPU int64 tensor|indices should be either on cpu or"),
    ("device-mismatch", r"Expected a '\w+' device type for generator"),
    ("device-mismatch", r"Received incompatible devices for"),
    ("device-mismatch", r"Unsupported type <class 'numpy\.ndarray'>"),
    ("device-array-on-host", r"can't convert \S+ (device type )?tensor to numpy"),
    ("device-array-on-host", r"Implicit conversion to a NumPy array is not allowed"),
    ("not-serializable", r"(?i)not JSON serializable|can ?not serialize '\w+' object"),
    ("not-serializable", r"^keys must be (str, int|a string)"),
    (
        "collective-timeout",
        r"Watchdog caught collective operation timeout|failed to pass monitoredB",
    ),
    ("collective-timeout", r"gloo/transport/.*(closed by peer|reset by peer|Timed out waiting)"),
    ("collective-timeout", r"Timed out .*(waiting for clients|in store based barrier)"),
    ("input-starved", r"Queue '.*' is closed and has insufficient elements|DataLoader timed out"),
)
# After one of these, every later CUDA call in the process fails too.
_STICKY = (
    r"device-side assert|illegal memory access|illegal instruction was encountered"
    r"|misaligned address|unspecified launch failure|uncorrectable ECC"
    r"|CUDA_ERROR_(ASSERT|ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|LAUNCH_FAILED|MISALIGNED_ADDRESS)"
)
# What a parent raises because a child failed.
_ECHO = (
    r"^(ChildFailedError|Process(Raised|Exited)Exception|CalledProcessError|BrokenProcessPool)\b"
    r"|DataLoader worker \(pid.*(is killed|exited unexpectedly)"
)


def cause_of(line: str) -> Optional[str]:
    return next((cause for cause, pattern in _CAUSES if re.search(pattern, line)), None)


def is_sticky(line: str) -> bool:
    return re.search(_STICKY, line) is not None


def echoes_a_child(summary: str) -> bool:
    return re.search(_ECHO, summary) is not None
