"""Which cuDNN a TensorFlow build can use. Its loader takes any file with the right name."""

from typing import Dict, Optional, Tuple

from ..stack.builds import Build
from ..stack.libraries import Library
from .versions import release

# These wheels carry only cuDNN's major version in a header; the rest is from their machine code.
_COMPILED_WITH: Dict[Tuple[int, ...], str] = {
    (1, 6): "7.0.4",
    (1, 13): "7.3.0",
    (1, 15): "7.6.0",
    (2, 10): "8.1.0",
}
# The last release known to refuse a newer minor version: github.com/keras-team/keras/issues/9567
_LAST_WITH_EXACT_MINOR = (1, 6)


def compiled_cudnn(build: Build) -> Optional[str]:
    if len(release(build.cudnn)) == 1:
        return _COMPILED_WITH.get(release(build.version), build.cudnn)
    return build.cudnn


def broken_rule(build: Build, cudnn: Library) -> Optional[str]:
    """Why the build cannot use the cuDNN that loads, or None if no rule says so."""
    if cudnn.cuda and release(cudnn.cuda)[:1] != release(build.cuda)[:1]:
        return f"this cuDNN is for CUDA {cudnn.cuda}, and the build is for CUDA {build.cuda}"
    compiled = compiled_cudnn(build)
    wanted, found = release(compiled), release(cudnn.version)
    if found[:1] != wanted[:1] or found < wanted:
        return f"the build needs cuDNN {compiled}, or a later one with the same major version"
    if len(wanted) == 2 and found != wanted and release(build.version) <= _LAST_WITH_EXACT_MINOR:
        return f"the build needs the same major and minor version as its own cuDNN, {compiled}"
    return None
