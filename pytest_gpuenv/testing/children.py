"""The training that a supervised test leaves to processes of its own."""

from pathlib import Path
from typing import List

from ..supervise.members import Member
from ..supervise.status_file import STATUS


class Children:
    """Those that start after this is made."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._earlier = set(folder.glob(f"*{STATUS}"))

    def members(self) -> List[Member]:
        files = sorted(set(self._folder.glob(f"*{STATUS}")) - self._earlier)
        members = [Member(self._folder, int(file.stem)) for file in files]
        for member in members:
            member.refresh()
        return [member for member in members if member.status]
