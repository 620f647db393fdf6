"""Which frameworks a project uses."""

import re
import sys
from pathlib import Path
from typing import Iterable, List, Sequence, Set

from ..findings.frames import is_user_file
from .adapter import Adapter

_IMPORTS = re.compile(
    r"""^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))"""
    r"""|importorskip\(\s*["'](\w+)""",
    re.MULTILINE,
)


def used_frameworks(adapters: Sequence[Adapter]) -> List[Adapter]:
    """Those that the project's loaded files name, or else those that were loaded for it.

    The source comes first because it shows imports inside functions, and because libraries
    import whichever frameworks they find: PyTorch's TensorBoard writer imports TensorFlow.
    """
    named = imported_by(_loaded_user_files())
    installed = [adapter for adapter in adapters if adapter.package_folder()]
    direct = [adapter for adapter in installed if named & {adapter.name, *adapter.companions}]
    return direct or [adapter for adapter in installed if adapter.imported()]


def _loaded_user_files() -> List[Path]:
    # Attribute access would make lazy modules load.
    names = (
        object.__getattribute__(module, "__dict__").get("__file__")
        for module in list(sys.modules.values())
        if issubclass(type(module), type(sys))
    )
    return [Path(n) for n in names if isinstance(n, str) and n.endswith(".py") and is_user_file(n)]


def imported_by(files: Iterable[Path]) -> Set[str]:
    found = set()
    for file in files:
        if file.is_file():
            for match in _IMPORTS.finditer(file.read_text(encoding="utf-8-sig", errors="replace")):
                listed = next(filter(None, match.groups()))
                found.update(re.findall(r"(?:^|,)\s*(\w+)", listed))
    return found
