"""Reading files that may be absent, damaged or not ours to read."""

import codecs
import os
from pathlib import Path
from typing import List


def text_of(*paths: Path) -> str:
    """Of the first that can be read, or else nothing."""
    for path in paths:
        try:
            return path.read_text("utf-8", errors="replace")
        except OSError:
            continue
    return ""


def encoding_of(start: bytes) -> str:
    """By the byte-order mark, which Windows' editors and PowerShell's `>` write."""
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_wide else "utf-8-sig"


def names_in(folder: str) -> List[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
