"""What a requirements file says of frameworks, and of the packages that can break them."""

import codecs
import re
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Sequence

from packaging.markers import InvalidMarker, Marker

from . import typed
from .combinations import Setup
from .versions import minor

_LARGEST = 10 * 1024**2
_FRAMEWORK = re.compile(r"(tensorflow([-_][gc]pu)?|torch|jax)\s*($|[\[<>=~!(])", re.IGNORECASE)
_PIN = re.compile(r"([\w.-]+)\s*===?\s*(\d[\w.]*)")
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(.+)")
_TORCH_INDEX = re.compile(r"-.*download\.pytorch\.org/whl/(?:\w+/)?(cpu|rocm|xpu|cu\d+)")
_JAX_CUDA = re.compile(r"jax.*cuda", re.IGNORECASE)
_PLATFORMS = {"linux": "linux", "windows": "win32", "darwin": "darwin"}


class Requirements(NamedTuple):
    frameworks: List[typed.Wanted]
    pins: Dict[str, str]


def read_requirements(path: Path, setup: Setup) -> Requirements:
    """Raises ValueError."""
    lines = [line for line in _lines(path, []) if _applies(line.partition(";")[2], setup)]
    lines = [re.sub(r"[()]|\s--.*", "", line.partition(";")[0]).strip() for line in lines]
    frameworks = [typed.framework(line) for line in lines if _FRAMEWORK.match(line)]
    pins = (match.groups() for match in map(_PIN.match, lines) if match)
    return Requirements(
        [_as_installed(wanted, lines, setup.system) for wanted in frameworks],
        {re.sub(r"[-_.]+", "-", name).lower(): version for name, version in pins},
    )


def _as_installed(wanted: typed.Wanted, lines: Sequence[str], system: str) -> typed.Wanted:
    """Other lines of the file decide which build pip takes."""
    if wanted.framework == "jax" and not any(map(_JAX_CUDA.match, lines)):
        return wanted._replace(package="jax-cpu")
    if wanted.package != "torch" or wanted.cuda:
        return wanted
    index = next((m.group(1) for m in map(_TORCH_INDEX.match, lines) if m), "")
    if index.startswith("cu"):
        return wanted._replace(cuda=typed.cuda(index))
    return wanted._replace(package="torch-cpu") if index or system == "windows" else wanted


def _lines(path: Path, including: Sequence[Path]) -> Iterator[str]:
    if path.resolve() in including:
        return
    for line in re.sub(r"\\\r?\n", " ", _text(path)).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        included = _INCLUDE.match(line)
        if included and "://" not in line:
            yield from _lines(path.parent / included.group(1), [*including, path.resolve()])
        elif line:
            yield line


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise ValueError(f"{str(path)!r} cannot be read: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise ValueError(f"{str(path)!r} is larger than 10 MiB, so it is no requirements file")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as from `pip freeze >`
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _applies(marker: str, setup: Setup) -> bool:
    facts = {"sys_platform": _PLATFORMS[setup.system], "platform_system": setup.system.title()}
    facts["platform_machine"] = "AMD64" if setup.system == "windows" else "x86_64"
    if setup.python:
        facts.update(python_version=minor(setup.python), python_full_version=setup.python)
    try:
        return Marker(marker.partition(" --")[0].strip()).evaluate(facts)
    except (InvalidMarker, ValueError):  # There is none, or it is about an extra.
        return True
