"""What an installed framework was built for, read from its files without importing it."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence

from .elf import contains, read_linkage

# Each library that TensorFlow can open at run time, and its name in `cuda_config.h`.
_OPENED_BY_TENSORFLOW = {
    "cudart": "CUDART",
    "cublas": "CUBLAS",
    "cublasLt": "CUBLAS",
    "cufft": "CUFFT",
    "curand": "CURAND",
    "cusolver": "CUSOLVER",
    "cusparse": "CUSPARSE",
    "cudnn": "CUDNN",
}
# Only some releases open these two, and those that do have a function for it.
_OPENING_FUNCTIONS = {"cublasLt": "GetCublasLtDsoHandle", "curand": "GetCurandDsoHandle"}
_CONFIG_HEADERS = (
    "include/third_party/gpus/cuda/cuda_config.h",
    "include/external/local_config_cuda/cuda/cuda/cuda_config.h",
    "../external/local_config_cuda/cuda/cuda/cuda_config.h",
)
_CUDNN_HEADERS = ("include/third_party/gpus/cudnn/include/cudnn_version.h",)
_TENSORFLOW_METADATA = re.compile(
    r"(?:tensorflow|tf_nightly)(?:_gpu|_cpu|_macos)?-(\d[^-]*?)(?:-py.*)?\.(?:dist|egg)-info"
)


class Build(NamedTuple):
    framework: str
    version: Optional[str] = None
    has_cuda: Optional[bool] = None  # None where the files do not say
    cuda: Optional[str] = None
    cudnn: Optional[str] = None
    libraries: Sequence[str] = ()
    rpath: Sequence[str] = ()
    runpath: Sequence[str] = ()


def read_torch(package: Path) -> Build:
    text = _first_text([package / "version.py"])
    values = dict(re.findall(r"^(\w+)(?::[^=\n]+)? = '?([^'\n]+)", text, re.MULTILINE))
    cuda = None if values.get("cuda") == "None" else values.get("cuda")
    return Build("torch", values.get("__version__"), bool(cuda) if values else None, cuda)


def read_jax(package: Path) -> Build:
    """CUDA comes in a plugin of its own; before 0.4.26, in a build of jaxlib."""
    plugins = [f"jax_cuda{major}_plugin" for major in (13, 12, 11)]
    plugin = next(filter(_is_installed, plugins), None)
    old_build = any(package.with_name("jaxlib").glob("cuda/*.so"))
    cuda = re.sub(r"\D", "", plugin) if plugin else None
    return Build("jax", _version_beside(package), bool(plugin) or old_build, cuda)


def read_spacy(package: Path) -> Build:
    """It reaches a GPU through CuPy."""
    return Build("spacy", _version_beside(package), _is_installed("cupy"))


def _is_installed(module: str) -> bool:
    return module in sys.modules or importlib.util.find_spec(module) is not None


def _version_beside(package: Path) -> Optional[str]:
    found = [path.stem for path in package.parent.glob(f"{package.name}-[0-9]*.dist-info")]
    return found[0].partition("-")[2] if len(found) == 1 else None


def read_tensorflow(package: Path) -> Build:
    core = package.with_name("tensorflow_core")  # where 1.15 to 2.1 keep their files
    root = core if core.is_dir() else package
    build = Build("tensorflow", _tensorflow_version(package.parent))
    config = _defines(_first_text(root / header for header in _CONFIG_HEADERS))
    if not config.get("TF_CUDA_VERSION"):
        return build._replace(has_cuda=False if config else _says_cuda_build(root))
    cuda = ".".join(config["TF_CUDA_VERSION"].split(".")[:2])
    build = build._replace(has_cuda=True, cuda=cuda, cudnn=_compiled_cudnn(root, config))
    binary = next(root.glob("libtensorflow_framework.so*"), None)
    linkage = read_linkage(binary) if binary else None
    if binary is None or linkage is None:  # not a Linux build, or one that will fail to import
        return build
    libraries = _library_names(binary, linkage.needed, config)
    return build._replace(libraries=libraries, rpath=linkage.rpath, runpath=linkage.runpath)


def _library_names(binary: Path, needed: List[str], config: Dict[str, str]) -> List[str]:
    """Up to 1.13 the libraries are linked. Later builds compose their names at run time."""
    linked = [name for name in needed if re.match(r"libcu(?!da\.so)", name)]
    if linked:
        return linked
    shared_suffix = config.get("TF_CUDA_LIB_VERSION") or config["TF_CUDA_VERSION"]
    suffixes = {"TF_CUDART_VERSION": config["TF_CUDA_VERSION"], **config}
    return [
        "lib{}.so.{}".format(library, suffixes.get(f"TF_{key}_VERSION", shared_suffix))
        for library, key in _OPENED_BY_TENSORFLOW.items()
        if library not in _OPENING_FUNCTIONS or contains(binary, _OPENING_FUNCTIONS[library])
    ]


def _compiled_cudnn(root: Path, config: Dict[str, str]) -> Optional[str]:
    header = _defines(_first_text(root / name for name in _CUDNN_HEADERS))
    if "CUDNN_MAJOR" in header:
        return "{CUDNN_MAJOR}.{CUDNN_MINOR}.{CUDNN_PATCHLEVEL}".format(**header)
    return config.get("TF_CUDNN_VERSION")


def _says_cuda_build(root: Path) -> Optional[bool]:
    text = _first_text([root / "python/platform/build_info.py"])
    answer = re.search(r"is_cuda_build\W+(True|False)", text)
    return answer.group(1) == "True" if answer else None


def _tensorflow_version(site_packages: Path) -> Optional[str]:
    matches = [_TENSORFLOW_METADATA.fullmatch(path.name) for path in site_packages.glob("t*-info")]
    versions = {match.group(1) for match in matches if match}
    return versions.pop() if len(versions) == 1 else None


def _defines(header: str) -> Dict[str, str]:
    return dict(re.findall(r'^#define (\w+) "?([^"\n]*)', header, re.MULTILINE))


def _first_text(paths: Iterable[Path]) -> str:
    path = next((path for path in paths if path.is_file()), None)
    return path.read_text(encoding="utf-8", errors="replace") if path else ""
