"""What a shared library asks of the loader, read without loading it."""

import mmap
import os
from pathlib import Path
from typing import List, NamedTuple, Optional


class Linkage(NamedTuple):
    needed: List[str]
    rpath: List[str]
    runpath: List[str]


def read_linkage(binary: Path) -> Optional[Linkage]:
    """None for a file that is not a readable ELF library."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    try:
        with binary.open("rb") as file:
            segments = [s for s in ELFFile(file).iter_segments() if isinstance(s, DynamicSegment)]
            tags = [vars(tag) for segment in segments for tag in segment.iter_tags()]
    except (ELFError, OSError):
        return None

    def folders(kind: str) -> List[str]:
        entries = [entry for tag in tags if kind in tag for entry in tag[kind].split(":")]
        paths = [entry.replace("$ORIGIN", str(binary.parent)) for entry in entries]
        return list(dict.fromkeys(os.path.realpath(p) for p in paths if os.path.isdir(p)))

    needed = [tag["needed"] for tag in tags if "needed" in tag]
    return Linkage(needed, folders("rpath"), folders("runpath"))


def contains(binary: Path, text: str) -> bool:
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text.encode()) >= 0
