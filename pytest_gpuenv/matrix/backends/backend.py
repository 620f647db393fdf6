"""What a backend does for one cell."""

import abc
from pathlib import Path

from ..job import Job, Progress

#: At the time limit pytest gets Ctrl-C, and this long to end its tests and write its report.
SECONDS_TO_STOP = 60


class Backend(abc.ABC):
    name: str
    #: Where the cell's files are, as its tests see them.
    prefix: Path
    #: The cell's interpreter, if this machine can run it.
    python: Path | None = None

    def __init__(self, job: Job) -> None:
        self._job = job
        #: What the user should know of how the tests were run. Results store these.
        self.notes: list[str] = []

    @abc.abstractmethod
    def is_built(self) -> bool: ...

    @abc.abstractmethod
    def build(self, progress: Progress) -> None:
        """Raises CellError."""

    @abc.abstractmethod
    def run(self, work: Path, arguments: list[str], gpu: str | None, log: Path) -> int:
        """Python's exit status, in `work`/project. Raises CellError.

        `gpu` is one entry of CUDA_VISIBLE_DEVICES. Afterwards the report is in `work`.
        """
