"""What became of the files that a trial changed, and how that is told."""

import os
from typing import List, NamedTuple, Optional, Sequence

from ..findings.finding import NOTE, Finding, not_observed

_MOST_NAMED = 3
_OVERWRITE = "--gpu-overwrite lets a trial change earlier files."


class Outcome(NamedTuple):
    put_back: Sequence[str] = ()  # the earlier files that the trial replaced or removed
    moved_to: Optional[str] = None  # the folder that has the trial's own versions
    refused: Sequence[str] = ()  # each change that was refused, with the reason
    not_restored: Optional[str] = None  # the reason, and where the originals are
    only_copied: Optional[str] = None  # why no more than the working folder could be guarded
    not_started: Optional[str] = None  # the reason

    def describe(self) -> Optional[str]:
        return self.moved_to and f"its own versions of earlier files are in {_short(self.moved_to)}"

    def findings(self) -> List[Finding]:
        findings = [self._kept()] if self.put_back else []
        if self.not_started:
            message = "The trial was not started, since earlier files could not be guarded."
            findings.append(not_observed(message, [self.not_started], _OVERWRITE))
        if self.refused:
            message = "The trial was kept from changing a file that could not be set aside."
            findings.append(not_observed(message, self.refused[:_MOST_NAMED], _OVERWRITE))
        if self.not_restored:
            message = "Not every earlier file could be put back after the trial."
            findings.append(not_observed(message, [self.not_restored], "Move them back yourself."))
        if self.only_copied:
            message = "Only files in the working folder and in the arguments were guarded."
            fix = "Point a trial's checkpoints at one of those, or at a new folder."
            findings.append(not_observed(message, [self.only_copied], fix)._replace(severity=NOTE))
        return findings

    def _kept(self) -> Finding:
        names = [_short(path) for path in self.put_back[:_MOST_NAMED]]
        more = len(self.put_back) - len(names)
        kept = ", ".join(names) + (f" and {more} more" if more else "")
        message = f"This run was a trial, so what it replaced or removed was put back: {kept}."
        evidence = [f"what it wrote there is in {_short(self.moved_to)}"] if self.moved_to else []
        return Finding("earlier-files-kept", message, evidence, severity=NOTE)


def _short(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
