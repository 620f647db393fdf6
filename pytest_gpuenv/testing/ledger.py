"""Gathers each test's findings, and gives the run its exit status, report and summary."""

import platform
from typing import Any, Dict, Iterator, List, Optional

import pytest

from ..findings.finding import ERROR, NOTE, Finding, errors, not_observed
from ..findings.report import make_report, write_json
from .entry import Entry
from .hardware import Hardware
from .outcomes import facts_of, findings_of
from .settings import only_looks, settings_of
from .shared import OnePerRun
from .summary import Summary, write_summary

_NO_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_BROKEN = (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)


class Ledger(OnePerRun):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self.not_run = 0
        self.frameworks: Dict[str, Any] = {}
        #: Why no built-in check could run; it counts only if no test did either.
        self.no_framework: Optional[Finding] = None
        #: Those that belong to no test.
        self.run_findings: List[Finding] = []
        self._settings = settings_of(config)
        self._entries: Dict[str, Entry] = {}
        self._interrupted = False
        is_settled = self._settings.smoke or self._settings.device == "simulated"
        self._device = self._settings.device if is_settled else None

    def pytest_report_header(self) -> Optional[str]:
        return f"gpuenv: {self._device_text()}" if self._device else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed or findings_of(report):
            self._enter(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        ours = self._settings.smoke or hasattr(report, "gpuenv")
        if ours and report.outcome in ("passed", "failed", "skipped"):  # not a plugin's "rerun"
            self._enter(report)

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True

    def note_framework(self, report: pytest.TestReport) -> None:
        framework = facts_of(report).get("framework")
        if framework:
            self.frameworks[framework["name"]] = framework

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self.config, "workerinput") or only_looks(self.config):
            return
        self.run_findings += self._judge_run(session.exitstatus)
        if errors(self.run_findings) and session.exitstatus in _NO_FAILURE:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._settings.report:
            try:
                write_json(self._settings.report, self._report())
            except OSError as error:
                pytest.exit(f"--gpu-report cannot be written: {error}", pytest.ExitCode.USAGE_ERROR)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._device and not only_looks(self.config):
            entries = list(self._entries.values())
            summary = Summary(self._device_text(), entries, self.run_findings, self.not_run)
            write_summary(terminalreporter, summary)

    def _device_text(self) -> str:
        return f"device {self._device} ({Hardware.of(self.config).describe(str(self._device))})"

    def _enter(self, report: Any) -> None:
        entry = self._entries.setdefault(report.nodeid, Entry(report.nodeid))
        facts, findings = facts_of(report), findings_of(report)
        if not report.failed:  # An expected failure does not fail the run.
            findings = [f._replace(severity=NOTE) if f.severity == ERROR else f for f in findings]
        elif not errors(findings):
            last_line = report.longreprtext.strip().rpartition("\n")[2]
            findings.append(Finding("exception", last_line or "The test failed."))
        entry.findings += [finding for finding in findings if finding not in entry.findings]
        entry.ran |= report.when == "call" and (not report.skipped or hasattr(report, "wasxfail"))
        entry.passed |= report.when == "call" and report.passed
        entry.seen.update(facts.get("seen", {}))
        entry.placement_skipped |= facts.get("placement_skipped", False)
        self._device = facts.get("device", self._device)
        self.note_framework(report)

    def _judge_run(self, status: int) -> Iterator[Finding]:
        entries = self._entries.values()
        if self._interrupted or status in _BROKEN:
            if not any(entry.outcome == "failed" for entry in entries):
                yield not_observed(
                    "The run ended early.", fix="Read pytest's output for the reason."
                )
        elif not any(entry.ran or entry.outcome != "skipped" for entry in entries):
            evidence = [f"{len(entries)} selected, all skipped"] if entries else []
            finding = Finding("nothing-checked", "No check ran.", evidence)
            if self._settings.smoke:
                yield self.no_framework or finding
            else:
                yield not_observed(finding.message, evidence, finding.advice)

    def _report(self) -> Dict[str, Any]:
        entries = self._entries.values()
        findings = [*(f for entry in entries for f in entry.findings), *self.run_findings]
        machine = Hardware.of(self.config).machine
        environment = {
            "python": platform.python_version(),
            **machine.to_json(),
            "frameworks": list(self.frameworks.values()),
        }
        steps = sum(entry.steps for entry in entries)
        tests = [entry.to_json() for entry in entries]
        return make_report(findings, self._device, steps, tests=tests, environment=environment)
