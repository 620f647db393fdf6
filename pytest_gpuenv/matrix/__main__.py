"""The command behind `nox -s matrix` and `nox -s lock`."""

import argparse
import json
import os
import sys
from pathlib import Path

import platformdirs
from rich.console import Console

from .cells import Cell, Matrix, read_matrix
from .files import MatrixError
from .locks import write_lock
from .results import Result
from .runner import as_expected, run_cells
from .table import as_json, as_markdown, as_text, table_rows

PASSED, UNEXPECTED, BAD_INPUT, COULD_NOT_TELL, INTERRUPTED = 0, 1, 2, 3, 130
_WIDTH_IN_A_LOG = 120


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_intermixed_args(argv)
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    try:
        matrix = read_matrix(options.folder)
        cells = matrix.select(options.cells)
        cells = matrix.cells if options.all else cells
        if options.lock:
            return _lock(matrix, cells, console)
        table_rows(matrix, [])  # A damaged result stops the run before the builds, not after.
        results = (
            [] if options.table else run_cells(matrix, cells, options.cache.absolute(), console)
        )
        _publish(matrix, results, options.format)
    except (MatrixError, OSError) as error:
        console.print(f"error: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        console.print("Interrupted. Finished cells and their results are kept.")
        return INTERRUPTED
    return _status(cells, results)


def default_cache() -> Path:
    return Path(os.environ.get("GPUENV_CACHE") or platformdirs.user_cache_path("pytest-gpuenv"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nox -s matrix --",
        description="Build cells, run `pytest --gpu-smoke` in each, and print the table.",
        epilog="Example: nox -s matrix -- tf2.10-cuda11.2-cudnn8.1 --format markdown",
    )
    add = parser.add_argument
    add("cells", nargs="*", metavar="CELL", help="ids from cells.toml (default: a small set)")
    add("--all", action="store_true", help="every cell")
    add("--table", action="store_true", help="run nothing; make the table from stored results")
    add("--lock", action="store_true", help="run nothing; write the cells' locks anew")
    add("--format", choices=["text", "markdown", "json"], default="text", help="of the table")
    add("--backend", choices=["auto", "local"], help="either builds cells in local folders")
    add("--folder", type=Path, default="matrix", help="holds cells.toml (default: matrix)")
    add(
        "--cache",
        type=Path,
        default=default_cache(),
        help="holds built cells (default: %(default)s)",
    )
    return parser


def _lock(matrix: Matrix, cells: list[Cell], console: Console) -> int:
    status = PASSED
    for cell in cells:
        try:
            write_lock(matrix.folder, cell)
            console.print(f"{cell.id}: locked")
        except Exception as error:  # py-rattler's errors have no common base.
            console.print(f"{cell.id}: could not be locked: {error}")
            status = COULD_NOT_TELL
    return status


def _publish(matrix: Matrix, results: list[Result], form: str) -> None:
    """The file shows what is stored; the output also shows the cells that failed to build."""
    (matrix.folder / "table.md").write_text(as_markdown(table_rows(matrix, [])), encoding="utf-8")
    rows = table_rows(matrix, results)
    if form == "text":
        Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_LOG).print(as_text(rows))
    else:
        print(as_markdown(rows) if form == "markdown" else json.dumps(as_json(rows), indent=2))


def _status(cells: list[Cell], results: list[Result]) -> int:
    by_id = {cell.id: cell for cell in cells}
    verdicts = [result for result in results if result.verdict != "unknown"]
    if not all(as_expected(by_id[result.cell], result) for result in verdicts):
        return UNEXPECTED
    return PASSED if len(verdicts) == len(results) else COULD_NOT_TELL


if __name__ == "__main__":
    sys.exit(main())
