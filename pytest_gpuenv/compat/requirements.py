"""What a requirements file says of frameworks, and of the packages that can break them."""

import codecs
import re
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence, Set, Tuple

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from ..findings.causes import parse_toml
from . import typed
from .combinations import Setup
from .versions import minor

USUAL_FILES = ("requirements.txt", "requirements-test.txt", "test-requirements.txt")
_LARGEST = 10 * 1024**2
_FRAMEWORK = re.compile(r"(tensorflow([-_][gc]pu)?|torch|jax)\s*($|[\[<>=~!(])", re.IGNORECASE)
_PIN = re.compile(r"([\w.-]+)\s*===?\s*(\d[\w.]*)")
_INCLUDE = re.compile(r"(?:-r|--requirement|(-c|--constraint))[ =]*(.+)")
_ITSELF = re.compile(r"((-e|--editable)[ =]+)?\./?(\[.*\])?")
_WITH_EXTRAS = re.compile(r"([\w.-]+)\s*\[(.*)\]")
_TORCH_INDEX = re.compile(r"-.*download\.pytorch\.org/whl/(?:\w+/)?(cpu|rocm|xpu|cu\d+)")
_JAX_CUDA = re.compile(r"jax.*cuda", re.IGNORECASE)
_PLATFORMS = {"linux": "linux", "windows": "win32", "darwin": "darwin"}


class Requirements(NamedTuple):
    frameworks: List[typed.Wanted]
    pins: Dict[str, str]


class Lines(NamedTuple):
    wanted: List[str]
    constraints: List[str]


def project_lines(project: Path, files: Sequence[Path] = ()) -> Lines:
    """Those of `files`, or else of the usual ones. Raises ValueError."""
    usual = [project / name for name in USUAL_FILES if (project / name).is_file()]
    lines = [
        (re.sub(r"\s+--hash[ =]\S+", "", line), constrains)
        for path in files or usual
        for line, constrains in _lines(path, [])
    ]
    wanted = [line for line, constrains in lines if not constrains]
    itself = [line for line in wanted if _ITSELF.fullmatch(line)]
    wanted = [re.sub(r"^(-e|--editable)[ =]+", "", line) for line in wanted if line not in itself]
    if itself or not (files or project / USUAL_FILES[0] in usual):
        wanted += _declared(project / "pyproject.toml", re.findall(r"[\w-]+", " ".join(itself)))
    return Lines(wanted, [line for line, constrains in lines if constrains])


def _declared(pyproject: Path, extras: Sequence[str]) -> List[str]:
    text = _text(pyproject) if pyproject.is_file() else ""
    try:
        data = parse_toml(text)
        wanted = [{"include-group": name} for name in ("test", "tests", *extras)]
        lines = data.get("project", {}).get("dependencies", []) + wanted
        return list(_spelled_out(lines, data, set()))
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(f"{str(pyproject)!r} cannot be read: {error}") from None


def _spelled_out(entries: List[Any], data: Dict[str, Any], seen: Set[str]) -> Iterator[str]:
    """A project names itself to include its own extras, which no index is to be asked for."""
    project = data.get("project", {})
    own_name = canonicalize_name(project.get("name", ""))
    for entry in entries:
        if isinstance(entry, str):
            match = _WITH_EXTRAS.match(entry)
            if not (match and canonicalize_name(match[1]) == own_name):
                yield entry
                continue
            names = re.findall(r"[\w.-]+", match[2])
        else:
            names = [entry.get("include-group")]
        for name in sorted(set(names) - seen):
            seen.add(name)
            extra = project.get("optional-dependencies", {}).get(name, [])
            group = data.get("dependency-groups", {}).get(name, [])
            yield from _spelled_out(extra + group, data, seen)


def read_requirements(path: Path, setup: Setup) -> Requirements:
    """Raises ValueError."""
    lines = [line for line, _ in _lines(path, []) if _applies(line.partition(";")[2], setup)]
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


def _lines(
    path: Path, including: Sequence[Path], constrains: bool = False
) -> Iterator[Tuple[str, bool]]:
    """Each with whether it is only a constraint."""
    if path.resolve() in including:
        return
    for line in re.sub(r"\\(\r\n?|\n)", " ", _text(path)).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        included = _INCLUDE.match(line)
        if included and "://" not in line:
            as_constraints, name = included.groups()
            nested = [*including, path.resolve()]
            yield from _lines(path.parent / name, nested, constrains or bool(as_constraints))
        elif line:
            yield line, constrains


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
