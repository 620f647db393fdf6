"""`gpuenv doctor`: why this environment can or cannot use its GPU."""

import argparse
import contextlib
import getpass
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, List, Optional, Sequence

from .. import __version__
from ..diagnose.checkup import Checkup, check_up, verified
from ..findings.finding import Finding, render
from ..findings.report import outcome_of
from ..stack.environment import Environment, environment_of, this_environment
from ..stack.machine import Machine, read_machine
from ..stack.probe import ProbeError
from ..table.text import columns
from .advice import pointing_to_run
from .output import show, show_json, status_of


def add_arguments(parser: Any) -> None:
    parser.epilog = "Example: gpuenv doctor --python .venv --verify"
    add = parser.add_argument
    add("--python", metavar="EXE", help="examine this interpreter's environment instead")
    add("--verify", action="store_true", help="also compute on the GPU with each framework")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print the JSON report")
    add("--markdown", action="store_true", help="print a block for a bug report")


def main(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_machine, start_cuda=True)
        try:
            env = _environment(options.python)
        except ProbeError as error:
            parser.error(f"--python must name a Python interpreter; {options.python!r} {error}")
    machine = reading.result()
    checkup = check_up(env, machine)
    checkup = verified(checkup, env) if options.verify else checkup
    findings = pointing_to_run(checkup.findings())
    if options.json:
        show_json(findings, environment=_describe(env, machine, checkup), chain=_chain(checkup))
    else:
        text = _as_text(env, checkup, findings, options.verify)
        show(_for_a_bug_report(text) if options.markdown else text)
    return status_of(findings)


def _environment(python: Optional[str]) -> Environment:
    if python is None:
        return this_environment()
    python = os.path.expanduser(python)
    within = (
        os.path.join(python, *parts) for parts in (["bin", "python"], ["Scripts", "python.exe"])
    )
    return environment_of(next(filter(os.path.isfile, within), python))


def _as_text(env: Environment, checkup: Checkup, findings: Sequence[Finding], verify: bool) -> str:
    blocks = [f"Python {env.version} on {env.system}, {env.executable}"]
    for title, links in checkup.chain().items():
        states = [link.state.replace("broken", "BROKEN").ljust(7) for link in links]
        rows = [(state, link.name, link.text) for state, link in zip(states, links)]
        blocks.append(f"{title}\n{columns(rows)}")
    outcome = outcome_of(findings)
    untried = ", by the files and the driver; --verify also computes" * (
        outcome == "passed" and not verify
    )
    return "\n\n".join(filter(None, [*blocks, render(findings), f"gpuenv: {outcome}{untried}"]))


def _for_a_bug_report(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/\\")
    text = re.sub(rf"{re.escape(home)}(?![\w.-])", "~", text) if home else text
    text = re.sub(r"(?i)([/\\](?:home|users)[/\\])[^/\\\s]+", r"\1USER", text)
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        name = re.compile(rf"(?<![A-Za-z]){re.escape(getpass.getuser())}(?![A-Za-z])")
        text = re.sub(r"[/\\]\S*", lambda path: name.sub("USER", path.group()), text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"`gpuenv doctor` {__version__}:\n\n{fence}text\n{text}\n{fence}"


def _describe(env: Environment, machine: Machine, checkup: Checkup) -> Dict[str, Any]:
    frameworks = [stack.to_json() for stack in checkup.stacks]
    return {"python": env.version, **machine.to_json(), "frameworks": frameworks}


def _chain(checkup: Checkup) -> List[Dict[str, str]]:
    return [
        {"part": title, "link": link.name, "state": link.state, "text": link.text}
        for title, links in checkup.chain().items()
        for link in links
    ]
