"""The training that a supervised test leaves to processes of its own."""

from pathlib import Path
from typing import List

from ..findings.finding import Finding
from ..supervise.members import Member
from ..supervise.status_file import STATUS
from ..watch.recording import Recording
from ..watch.transport import unpack


class Children:
    """Those that start after this is made."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._earlier = set(folder.glob(f"*{STATUS}"))

    def recordings(self) -> List[Recording]:
        return [unpack(member.status["recording"]) for member in self._members()]

    def limits(self) -> List[Finding]:
        """Those of the simulated GPU."""
        met = {each["message"]: each for m in self._members() for each in m.status["limits"]}
        return list(map(Finding.from_json, met.values()))

    def _members(self) -> List[Member]:
        files = sorted(set(self._folder.glob(f"*{STATUS}")) - self._earlier)
        members = [Member(self._folder, int(file.stem)) for file in files]
        for member in members:
            member.refresh()
        return [member for member in members if member.status]
