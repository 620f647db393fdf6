"""`gpuenv run`: the checks of `smoke_train` on an unchanged script."""

import argparse
import contextlib
import math
import os
import signal
import sys
from typing import Any, List, Optional

from ..agent.devices import DEVICES, choose_device
from ..diagnose.checkup import with_reasons
from ..diagnose.simulated import reconsider
from ..findings.finding import Finding, gravest_first, render
from ..findings.report import make_report, outcome_of, write_json
from ..script.hardware import frameworks_of, obstacles
from ..script.runner import Run, Runner
from ..script.settings import Settings
from ..script.summary import figures, summary_lines
from ..script.verdict import judge_complete, judge_so_far
from ..simulate.cards import Cards
from ..stack.machine import Machine, read_machine
from ..supervise.supervision import Limits
from ..watch.job import Job
from ..watch.recording import Recording
from . import values
from .advice import for_a_script, reword
from .output import BAD_USAGE, status_of


def add_arguments(parser: Any) -> None:
    parser.usage = "gpuenv run [options] (SCRIPT | -m MODULE) [arguments]"
    parser.epilog = (
        "It runs as under `python`. Whatever follows the script or module is its own.\n\n"
        "Example: gpuenv run --device simulated --steps 50 train.py --batch-size 8"
    )
    add = parser.add_argument
    add("--device", choices=DEVICES, default="real", type=str.lower,
        help="need a GPU (the default), hide any, simulate one, or take the best")  # fmt: skip
    add("--cards", metavar="NxCAPABILITY", type=values.cards, default=Cards(),
        help="those that are simulated, such as 2 or 2x7.5 (default: %(default)s)")  # fmt: skip
    add("--steps", metavar="N", type=values.whole_number(1), help="stop after N optimizer steps")
    add("--min-steps", metavar="N", type=values.whole_number(0), default=1,
        help="fail with fewer steps; 0 allows inference (default: 1)")  # fmt: skip
    add("--overwrite", action="store_true",
        help="let a run that is simulated or cut short change earlier files")  # fmt: skip
    add("--no-placement", action="store_true", help="do not check that the work ran on the GPU")
    add("--stall", metavar="SECONDS", type=values.seconds,
        help="stop after this long without progress (default: 300, unless it prints)")  # fmt: skip
    add("--timeout", metavar="SECONDS", type=values.seconds, default=math.inf,
        help="stop after this long in all (default: never)")  # fmt: skip
    add("--max-ram", metavar="SIZE", type=values.size,
        help="stop at this much RAM, such as 16GB (default: when little is left)")  # fmt: skip
    add("--report", metavar="FILE", type=values.file_to_write, help="write a JSON report")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def main(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    settings = _settings(parser, options)
    machine = _machine(settings)
    blocked = obstacles(machine, settings.arguments) if settings.device == "real" else []
    if blocked:
        _say("gpuenv: no GPU is usable, so the script was not started.")
        if any(argument.startswith("--device") for argument in settings.arguments):
            _say("A --device after the script is the script's own; put gpuenv's before it.")
        run = Run(blocked, Job([Recording({})]), started_at=0.0)
    else:
        run = Runner(settings, lambda text: _say(f"\ngpuenv: {reword(text)}\n")).run()
    findings = for_a_script(_findings(run, settings), settings.device)
    simulated = settings.device == "simulated"
    hardware = settings.cards.describe() if simulated else machine.describe(settings.device)
    _show(findings, run, settings, f"{settings.device} ({hardware})")
    if options.report:
        report = make_report(findings, settings.device, run.job.steps, **figures(run, settings))
        try:
            write_json(options.report, report)
        except OSError as error:
            _say(f"gpuenv run: error: --report cannot be written: {error}")
            return BAD_USAGE
    if run.signal:
        _die_of(run.signal)
    return status_of(findings)


def _settings(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Settings:
    if options.steps is not None and options.steps < options.min_steps:
        parser.error(f"--steps {options.steps} can never meet --min-steps {options.min_steps}")
    limits = Limits(options.stall, options.timeout, "--timeout", options.max_ram)
    arguments = _python_arguments(parser, options.module, options.script)
    device = choose_device(options.device, lambda: frameworks_of(arguments))
    checks = options.steps, options.min_steps, not options.no_placement
    return Settings(arguments, device, limits, *checks, options.cards, options.overwrite)


def _machine(settings: Settings) -> Machine:
    """CUDA's first start on a machine runs a setuid helper, which a trial's processes cannot."""
    if settings.device != "real":
        return Machine()
    return read_machine(start_cuda=settings.may_be_a_trial)._replace(cuda_driver=None)


def _python_arguments(
    parser: argparse.ArgumentParser, module: Optional[List[str]], script: List[str]
) -> List[str]:
    if module:
        if not values.module_exists(module[0]):
            parser.error(f"{sys.executable} has no module named {module[0]!r}")
        return ["-m", *module, *script]  # argparse splits the rest at a "--"
    script = script[1:] if script[:1] == ["--"] else script
    if not script:
        parser.error("a script is needed, or -m and a module")
    if not os.path.exists(script[0]):
        parser.error(f"there is no file {script[0]!r}{values.hint_for_launcher(script[0])}")
    return script


def _findings(run: Run, settings: Settings) -> List[Finding]:
    if run.complete:
        findings = [*judge_complete(run.job, settings, run.at_limit), *run.faults]
    else:
        findings = [*run.faults, *judge_so_far(run.job, settings)]
    if settings.device == "real":
        findings = with_reasons(findings, run.frameworks)
    if settings.device == "simulated":
        findings = reconsider(findings, run.limits)
    return gravest_first([*run.trial.excuse(findings), *run.trial.findings()])


def _show(findings: List[Finding], run: Run, settings: Settings, device: str) -> None:
    if findings:
        _say(f"\n{render(findings)}")
    _say("\n".join([f"\ngpuenv: {outcome_of(findings)}", *summary_lines(run, settings, device)]))


def _say(text: str) -> None:
    """On stderr, since stdout is the script's."""
    with contextlib.suppress(OSError):  # The terminal or the pipe has gone.
        print(text, file=sys.stderr, flush=True)


def _die_of(number: int) -> None:
    """As Python does, so that a shell's loop ends too."""
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
