"""One worker process, from its start to its end, as the supervisor sees it."""

import glob
import os
import signal
import sys
import tempfile
from typing import Any, Dict, Iterator, List, Optional

import pytest

from ...agent.orders import VARIABLE as ORDERS
from ...findings.finding import Finding
from ...supervise.channel import Launch, Message
from ...supervise.process import Process, worker_command
from ...supervise.supervision import FaultError, Limits, Supervision
from .. import private
from ..ledger import Ledger
from ..settings import settings_of
from .standins import Sections

# Time for fixtures to be torn down after Ctrl-C, and for a finished interpreter to exit.
_EXIT_SECONDS = 5
# Time for pytest-timeout's own signal to work, before the supervisor steps in.
_SIGNAL_GRACE_SECONDS = 2


class Connection:
    def __init__(
        self, config: pytest.Config, env: Dict[str, str], limits: Limits, **orders: Any
    ) -> None:
        self._config, self._limits = config, limits
        command = worker_command("pytest_gpuenv.testing.worker.main")
        env = {**env, ORDERS: ""}  # The worker starts an agent of its own.
        settings = settings_of(config)
        # The built-in checks write only into temporary folders of their own.
        is_trial = settings.device == "simulated" and not (
            settings.overwrite or orders["framework"]
        )
        launch = Launch(command, env, talks=True, is_trial=is_trial, scratch=_scratch(config))
        self._process = Process(lambda _: launch, config.invocation_params.dir)
        on_gpu = settings.device == "real"
        self._supervision = Supervision(self._process, limits, self._notify, on_gpu)
        args = list(map(str, config.invocation_params.args))
        self._process.send("start", args=args, argv=sys.argv, **orders)
        self._idle = False

    def restart_clocks(self) -> None:
        self._supervision.begin(self._limits)

    def run(self, limits: Limits, index: int, following: Optional[int]) -> None:
        self._supervision.begin(limits)
        self._supervision.members.forget_dead()
        self._idle = False
        self._process.send("run", index=index, next=following)

    def until(self, *last_kinds: str) -> Iterator[Message]:
        """The worker's messages up to one of these kinds. Raises FaultError if it fails first."""
        while True:
            message = self._supervision.next_message()
            self._idle = message["kind"] in last_kinds
            self._act_on(message)
            yield message
            if message["kind"] in last_kinds:
                return

    def output(self) -> Sections:
        """What pytest has captured and not yet reported."""
        return private.captured_in(self._process.folder)

    def stop(self) -> None:
        """Give the worker and what it started time to clean up, and then kill what is left."""
        try:
            self._supervision.stop()
        finally:
            Ledger.of(self._config).note_trial(self._process.close())

    def close(self) -> None:
        """Let an idle worker finish its session; interrupt a busy one."""
        try:
            if self._idle:
                self._finish()
            else:
                self._process.signal_group(signal.SIGINT)
            self._process.wait_for_exit(_EXIT_SECONDS)
        except FaultError as fault:
            evidence = ["this was after the worker's last test", *fault.finding.evidence]
            Ledger.of(self._config).run_findings.append(fault.finding._replace(evidence=evidence))
        finally:
            self.stop()

    def _finish(self) -> None:
        self.restart_clocks()
        self._process.send("finish")
        message = self._supervision.next_message()
        while message["kind"] != "ended":
            if message["kind"] == "status_set":
                text = f"A conftest or plugin set the exit status to {message['status']}."
                finding = Finding("exception", text, fix="See its pytest_sessionfinish.")
                Ledger.of(self._config).run_findings.append(finding)
            message = self._supervision.next_message()

    def _act_on(self, message: Message) -> None:
        kind = message["kind"]
        if kind == "limit":
            grace = _SIGNAL_GRACE_SECONDS if message["has_signal"] else 0
            self._supervision.tighten(message["seconds"], grace, "pytest-timeout's limit")
        elif kind == "limit_lifted":
            self._supervision.loosen()
        elif kind == "exit_called":
            raise FaultError(Finding.from_json(message["finding"]))
        elif kind == "stop":
            self._idle = True  # It is finishing its session by itself.
            pytest.exit(message["reason"], message["status"])
        elif kind == "internal_error":
            raise RuntimeError(f"pytest failed in the worker:\n{message['text']}")

    def _notify(self, text: str) -> None:
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal:
            # One by one, since pytest escapes all of a text that the terminal cannot show.
            for line in f"\ngpuenv: {text}".splitlines():
                terminal.write_line(line, yellow=True)


def _scratch(config: pytest.Config) -> List[str]:
    """The folders in which pytest clears away the temporary files of earlier runs."""
    usual = glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), "pytest-of-*"))
    given = config.option.basetemp
    return [str(config.invocation_params.dir / given)] if given else usual
