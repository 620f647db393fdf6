"""Takes cells through their steps, and shows how far each has come."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ..stack.machine import Machine, read_machine
from .cells import Cell, Matrix
from .local import CellError, LocalCell
from .locks import Lock, read_lock
from .results import Result, judge, save_result, without_verdict


def run_cells(matrix: Matrix, cells: list[Cell], cache: Path, console: Console) -> list[Result]:
    locks = [read_lock(matrix.folder, cell) for cell in cells]  # all, before anything is built
    machine = read_machine()
    gpus = machine.visible_gpus
    console.print(f"Device: {gpus[0].name}." if gpus else "No usable GPU: cells run on the CPU.")
    console.print(f"Cells are kept in {cache}")
    results = []
    for number, (cell, lock) in enumerate(zip(cells, locks, strict=True), 1):
        title, started = f"[{number}/{len(cells)}] {cell.id}", time.monotonic()
        progress = functools.partial(console.print, f"{title}:")
        with _spinner(console, title):
            result = _run_cell(cell, lock, machine, cache, progress)
        save_result(matrix.folder, result)
        results.append(result)
        progress(f"{_verdict(cell, result)} ({time.monotonic() - started:.0f} s)")
    return results


def as_expected(cell: Cell, result: Result) -> bool:
    return result.verdict != "unknown" and result.cause == cell.expect


def _run_cell(
    cell: Cell, lock: Lock, machine: Machine, cache: Path, progress: Callable[[str], None]
) -> Result:
    local = LocalCell(cell, lock, cache)
    device = "real" if machine.visible_gpus else "cpu"
    stage = "built"
    try:
        with local.in_use():
            if local.is_built():
                progress("reusing the built cell")
            else:
                local.build(progress)
            stage = "run"
            progress(f"running pytest --gpu-smoke --gpu-device={device}; output in {local.log}")
            report = local.smoke(device)
    except (CellError, OSError) as error:
        progress(str(error))
        reason = " ".join(str(error).replace(str(cache), "<cache>").split())
        return without_verdict(cell, lock, machine, f"Could not be {stage}: {reason}")
    return judge(without_verdict(cell, lock, machine, ""), report, local.prefix)


def _verdict(cell: Cell, result: Result) -> str:
    if result.verdict == "unknown":
        return f"no verdict. {result.summary.partition(':')[0]}"
    found = f"fails with {result.cause}" if result.cause else "passes"
    found += " on the GPU" if "gpu" in result.evidence else ", checked without a GPU"
    if as_expected(cell, result):
        return f"{found}, as expected" if cell.expect else found
    return f"{found}; expected {cell.expect or 'it to pass'}"


def _spinner(console: Console, title: str) -> Progress:
    columns = SpinnerColumn(), TextColumn(title, markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    spinner.add_task(title)
    return spinner
