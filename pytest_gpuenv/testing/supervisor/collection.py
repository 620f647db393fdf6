"""What one worker collected, or how it failed to."""

import os
from typing import Any, Dict, List, Optional

import pytest

from ...findings.finding import Finding, render
from ...supervise.channel import Message
from ...supervise.supervision import FaultError
from .. import wire
from ..outcomes import findings_of
from .connection import Connection
from .standins import Sections


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.complete = False  # The worker is alive, and waits for a test to run.
        self.tests: List[Dict[str, Any]] = []
        self.deselected: List[str] = []
        self.frameworks: List[str] = []
        self.reports: List[pytest.CollectReport] = []
        self.warnings: List[Message] = []
        #: Hangs and crashes.
        self.faults: List[pytest.CollectReport] = []
        #: The file or folder of the last fault, if another worker could do without it.
        self.broken: Optional[str] = None
        #: pytest's exit status, if it gave up before collecting.
        self.status: Optional[int] = None

    def receive(self, connection: Connection) -> None:
        current: Message = {"nodeid": "", "path": None}
        try:
            for message in connection.until("collected", "ended"):
                if message["kind"] == "collecting":
                    current = message
                    connection.restart_clocks()
                else:
                    self._note(message)
        except FaultError as fault:
            location = fault.finding.location
            nodeid = current["nodeid"] or (location.file if location else "conftest.py")
            self.faults.append(_failure(nodeid, fault.finding, connection.output()))
            self.broken = current["path"]

    def _note(self, message: Message) -> None:
        kind = message["kind"]
        if kind == "collect_report":
            report = wire.report_from_json(self._config, message["report"])
            exited = any(finding.cause == "crashed" for finding in findings_of(report))  # pytest 7
            (self.faults if exited else self.reports).append(report)
        elif kind == "warning":
            self.warnings.append(message)
        elif kind == "conftest_failed":
            nodeid = os.path.relpath(message["path"], str(self._config.rootpath))
            self.reports.append(_failure(nodeid, Finding.from_json(message["finding"]), ()))
        elif kind == "collected":
            self.complete, self.frameworks = True, message["frameworks"]
            self.tests, self.deselected = message["items"], message["deselected"]
            for line in set(message["markers"]) - set(self._config.getini("markers")):
                self._config.addinivalue_line("markers", line)  # a conftest's, which -m may name
        elif kind == "ended":
            self.status = message["status"]


def _failure(nodeid: str, finding: Finding, output: Sections) -> pytest.CollectReport:
    sections = [(f"Captured {stream}", text) for stream, text in output]
    remarks = {"findings": [finding.to_json()]}
    return pytest.CollectReport(nodeid, "failed", render([finding]), [], sections, gpuenv=remarks)
