"""One cell on this machine: build it, run its tests, and judge the report."""

import argparse
import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from ..compat.releases import FRAMEWORKS
from . import additions
from .backends.backend import Backend
from .files import MatrixError, read_json
from .host import Host
from .job import CellError, Job, Progress
from .pins import split_pin
from .results import Result
from .verdicts import blank_result, judge, without_verdict
from .wheels import UvError
from .workspace import REPORT, workspace

_END_OF_LOG = 32 * 1024
_PYTEST_BROKE = (3, 4)  # its statuses for an internal error and for bad usage
# As TensorFlow logs the host's name, and as pytest names its folder after the user.
_HOST_OR_USER = re.compile(r"(\bfor host: |\] hostname: |this host \(|pytest-of-)[\w.@-]+")


def attempt(job: Job, host: Host, progress: Progress) -> Result:
    backend, cache = host.backend(job), job.options.cache_here
    result = blank_result(job, host.machine, backend.name)
    log, stage = cache / "logs" / f"{job.cell.id}.log", "built"
    try:
        with workspace(job) as work:
            log.parent.mkdir(exist_ok=True)
            log.write_bytes(b"")
            _build(job, backend, progress)
            if job.project:
                stage = "given the project's requirements"
                notes = additions.install(job, work, backend.python)
                result = dataclasses.replace(result, notes=notes)
            stage = "run"
            progress(f"running pytest --gpu-smoke --gpu-device={host.device}; output in {log}")
            status = backend.run(work, _arguments(job, host.device), host.gpu, log)
            report = _anonymous(_report(work, status, log), backend.prefix, cache)
            result = judge(result, report, work / "project")
    except (CellError, UvError, OSError) as error:
        cause = error.cause if isinstance(error, CellError) else None
        result = without_verdict(result, f"Could not be {stage}: {error}", cause)
    result = dataclasses.replace(result, log=_end_of(log))
    return Result(**_anonymous(dataclasses.asdict(result), backend.prefix, cache))


def _build(job: Job, backend: Backend, progress: Progress) -> None:
    if job.cell.needs_docker and backend.name != "docker":
        raise CellError("its CUDA comes from outside its lock, which needs --backend docker.")
    if backend.is_built():
        progress("reusing the built cell")
    else:
        backend.build(progress)


def _arguments(job: Job, device: str) -> list[str]:
    framework, _, _ = split_pin(job.cell.framework)
    arguments = ["-m", "pytest", "-p", "pytest_gpuenv.plugin", "--rootdir=.", "-v", "--gpu-smoke"]
    arguments += [f"--gpu-frameworks={framework}"] if framework in FRAMEWORKS else []
    arguments += _keeping_our_checks(job.options.pytest_args)
    return [*arguments, f"--gpu-device={device}", f"--gpu-report=../{REPORT}"]


def _keeping_our_checks(arguments: list[str]) -> list[str]:
    """-k is for choosing among the project's tests. Of two, pytest takes the last."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-k", nargs="?")
    chosen = parser.parse_known_args(arguments)[0].k
    return [*arguments, "-k", f"({chosen}) or gpuenv"] if chosen else arguments


def _report(work: Path, status: int, log: Path) -> dict[str, Any]:
    said = [line for line in _end_of(log) if re.match(r"E |.*(error|ERROR|Error):", line)]
    try:
        report = read_json(work / REPORT, "report") if (work / REPORT).exists() else {}
    except MatrixError as error:
        report, said = {}, [str(error)]
    is_whole = {"environment", "tests"} <= report.keys()
    if is_whole and (status not in _PYTEST_BROKE or report["outcome"] != "inconclusive"):
        return report
    raise CellError(" ".join([f"pytest ended with status {status}.", *said[-1:]]))


def _end_of(log: Path) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _END_OF_LOG))
            return file.read().decode(errors="replace").splitlines()
    except OSError:
        return []


def _anonymous(data: Any, prefix: Path, cache: Path) -> Any:
    """Results are published, so they name no host, user or folder of this machine."""
    text = json.dumps(data)
    for folder, name in (prefix, "<cell>"), (cache, "<cache>"), (Path.home(), "~"):
        for path in folder.resolve(), folder:
            if path.name:
                spelled = re.escape(json.dumps(str(path))[1:-1])
                text = re.sub(rf"(?<![\w>]){spelled}(?![\w-])", name, text)
    return json.loads(_HOST_OR_USER.sub(r"\1*", text))
