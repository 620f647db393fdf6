"""The matrix that this repository publishes is in step with itself."""

from pathlib import Path

import pytest

from pytest_gpuenv.matrix.cells import read_matrix
from pytest_gpuenv.matrix.locks import read_lock
from pytest_gpuenv.matrix.results import read_results
from pytest_gpuenv.matrix.runner import as_expected
from pytest_gpuenv.matrix.table import as_markdown, table_rows

FOLDER = Path(__file__).parents[2] / "matrix"
MATRIX = read_matrix(FOLDER)


@pytest.mark.parametrize("cell", MATRIX.cells, ids=lambda cell: cell.id)
def test_each_cell_has_a_result_for_its_lock(cell):
    digest = read_lock(FOLDER, cell).digest
    results = read_results(FOLDER, cell)
    assert any(result.lock == digest and as_expected(cell, result) for result in results)


def test_locks_hold_no_addresses():
    assert [path.name for path in FOLDER.glob("locks/*") if "://" in path.read_text("utf-8")] == []


def test_the_table_is_up_to_date():
    table = as_markdown(table_rows(MATRIX, []))
    assert (FOLDER / "table.md").read_text("utf-8") == table, "run `nox -s docs`"
