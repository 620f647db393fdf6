"""Why a framework's build, with the libraries that it finds, cannot use a GPU."""

import os
from typing import List, Optional, Sequence

from ..compat.cudnn import broken_rule, compiled_cudnn
from ..compat.versions import release
from ..findings.finding import Finding
from ..stack.builds import Build
from ..stack.libraries import Library, other_versions

_FIRST_WITH_CUDA_EXTRA = (2, 14)
_LAST_GPU_PACKAGE = (2, 0)
_CUDA_COMES_APART = {
    "jax": ("its CUDA plugin", "Run `pip install 'jax[cuda12]'`, or cuda13 for a newer driver."),
    "spacy": ("CuPy", "Run `pip install cupy-cuda12x`, or the CuPy build for your CUDA."),
}


def stack_findings(build: Build, libraries: Sequence[Library]) -> List[Finding]:
    if build.has_cuda is False:
        return [_without_cuda(build)]
    cudnn = next((library for library in libraries if "cudnn" in library.name), None)
    missing = [library for library in libraries if library.error]
    findings = []
    if cudnn:
        wrong_cudnn = _cudnn_mismatch(build, cudnn)
        if wrong_cudnn:
            findings.append(wrong_cudnn)
            missing = [library for library in missing if library is not cudnn]
    if missing:
        findings.insert(0, _missing(build, missing))
    return findings


def _without_cuda(build: Build) -> Finding:
    if build.framework in _CUDA_COMES_APART:
        package, fix = _CUDA_COMES_APART[build.framework]
        message = f"{_title(build)} reaches a GPU through {package}, which is not installed."
        return Finding("cpu-only-build", message, fix=fix)
    message = f"{_title(build)} was built without CUDA."
    evidence = ["its files name no CUDA version"]
    return Finding("cpu-only-build", message, evidence, fix=_get_cuda_build(build))


def _missing(build: Build, missing: Sequence[Library]) -> Finding:
    # An error that names another library is news; of the rest, one says it for all.
    plain = [lib for lib in missing if str(lib.error).startswith(f"{lib.name}: cannot open")]
    evidence = [str(library.error) for library in missing if library not in plain[1:]]
    names = ", ".join(library.name for library in missing)
    stems = [library.name[len("lib") :].partition(".so")[0] for library in missing]
    runtimes = other_versions(build, "cudart")
    right_runtime = any(_suffix(path) == release(build.cuda) for path in runtimes)
    others = [
        path
        for library, stem in zip(missing, stems)
        for path in other_versions(build, stem)
        if not os.path.basename(path).startswith(library.name)
    ]
    if others and not right_runtime:
        found = ".".join(map(str, _suffix((runtimes or others)[0])))
        message = f"{_title(build)} needs CUDA {build.cuda}, not {found}, and cannot load {names}."
        evidence.append(f"found instead: {others[0]}")
        return Finding("cuda-version-mismatch", message, evidence, fix=_get_libraries(build))
    message = f"{_title(build)} cannot load {names}."
    return Finding("missing-cuda-library", message, evidence, fix=_get_libraries(build))


def _cudnn_mismatch(build: Build, cudnn: Library) -> Optional[Finding]:
    if cudnn.error:
        others = other_versions(build, "cudnn")
        if not others or any(os.path.basename(path).startswith(cudnn.name) for path in others):
            return None  # absent or off the path, like any other missing library
        message = f"{_title(build)} needs {cudnn.name}, and finds another cuDNN."
        evidence = [cudnn.error, f"found instead: {others[0]}"]
    else:
        rule = broken_rule(build, cudnn)
        if rule is None:
            return None
        message = f"{_title(build)} cannot use cuDNN {cudnn.version}."
        evidence = [rule, f"loaded from {cudnn.path}"]
    return Finding("cudnn-version-mismatch", message, evidence, fix=_get_libraries(build))


def _suffix(path: str) -> Sequence[int]:
    return release(path.rpartition(".so.")[2])


def _title(build: Build) -> str:
    return f"{build.framework} {build.version}" if build.version else build.framework


def _get_libraries(build: Build) -> str:
    if release(build.version) >= _FIRST_WITH_CUDA_EXTRA:
        return f"Run `pip install 'tensorflow[and-cuda]=={build.version}'`."
    cudnn = ".".join(map(str, release(compiled_cudnn(build))))
    return f"Install CUDA {build.cuda} and cuDNN {cudnn}, and put them on LD_LIBRARY_PATH."


def _get_cuda_build(build: Build) -> str:
    if build.framework == "torch":
        return "Install a CUDA build, as https://pytorch.org/get-started/locally/ shows."
    if build.framework != "tensorflow" or not build.version:
        return ""
    if release(build.version) <= _LAST_GPU_PACKAGE:
        package = "tensorflow-gpu"
    elif release(build.version) < _FIRST_WITH_CUDA_EXTRA:
        package = "tensorflow"
    else:
        package = "tensorflow[and-cuda]"
    remove = "pip uninstall -y tensorflow tensorflow-cpu tensorflow-gpu"
    return f"On Linux, run `{remove}`, then `pip install '{package}=={build.version}'`."
