from pathlib import Path

import pytest
from support.seeded import given, st

from pytest_gpuenv.matrix.cells import read_matrix
from pytest_gpuenv.matrix.files import MatrixError

CELLS = """# caf\xe9
format = 1

[cells.one]
python = "3.10"
framework = "tensorflow==2.10.1"
cuda = "11.2"
"""


def read(folder, content):
    Path(folder, "cells.toml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return read_matrix(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_as_editors_save_it(tmp_path, encoding, newline):
    (cell,) = read(tmp_path, CELLS.replace("\n", newline).encode(encoding)).cells
    assert (cell.id, cell.python, cell.cuda) == ("one", "3.10", "11.2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"3.10"', "3.10", "cells.one.python: write it in quotes"),
        ('"11.2"', '"latest"', "cells.one.cuda: 'latest' is not a version"),
        ("python", "Python", "cells.one: .*'Python' was unexpected"),
        ("cuda", "cudnn", "'cuda' is a dependency of 'cudnn'"),
        ("==2.10.1", ">=2", "cells.one.framework: pin one version"),
        ("==2.10.1", " 2.10.1", "is not a pip requirement"),
        ("cuda =", 'pip = ["--index-url x"]\ncuda =', "is not a pip requirement"),
        ("cuda =", 'expect = "broken"\ncuda =', "'broken' is not a cause"),
        ("cells.one", 'cells."../one"', "'../one' is not an id"),
        ("format = 1", "format = 2\nnew = 1", "reads format 1, not 2; upgrade"),
        ("[cells.one]", "[cells.one", "is not valid TOML: .*line 4"),
        pytest.param("caf", "x" * 2**20, "larger than the limit", id="too large"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, old, new, message):
    with pytest.raises(MatrixError, match=message):
        read(tmp_path, CELLS.replace(old, new))


@given(st.integers(0, len(CELLS)), st.integers(0, 12), st.binary(max_size=4))
def test_any_damage_gives_a_cell_or_a_clear_error(tmp_path, start, length, junk):
    clean = CELLS.encode()
    try:
        outcome = read(tmp_path, clean[:start] + junk + clean[start + length :]).cells
    except MatrixError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "cells.toml" in outcome
    else:
        assert all(isinstance(cell.python, str) and "==" in cell.framework for cell in outcome)


def test_selection(tmp_path):
    second = CELLS[CELLS.index("[cells") :].replace("one", "two")
    assert [cell.id for cell in read(tmp_path, CELLS + second).select([])] == ["one", "two"]
    matrix = read(tmp_path, CELLS + second + "default = true")
    assert [cell.id for cell in matrix.select([])] == ["two"]
    assert [cell.id for cell in matrix.select(["one", "one"])] == ["one"]
    with pytest.raises(MatrixError, match=r"no cell 'three'\. The cells are: one, two"):
        matrix.select(["three"])
