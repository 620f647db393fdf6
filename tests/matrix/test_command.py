"""The whole command, on small real cells: a Python from conda-forge and wheels through uv."""

import json
import shutil

import pytest

from pytest_gpuenv.matrix.__main__ import main

CELLS = """
format = 1

[cells.unbuildable]
python = "3.11"
framework = "six==1.16.0"

[cells.no-framework]
python = "3.11"
framework = "six==1.16.0"
expect = "no-framework"
"""


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locked")
    (folder / "cells.toml").write_text(CELLS)
    assert main(["--lock", "--folder", str(folder)]) == 0
    path = folder / "locks" / "unbuildable.json"
    lock = json.loads(path.read_text())
    lock["pip"][0]["sha256"] = ["0" * 64]
    path.write_text(json.dumps(lock))
    return folder


@pytest.fixture
def matrix(locked, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    folder = shutil.copytree(locked, tmp_path / "a matrix")

    def run(*args):
        status = main([*args, "--folder", str(folder), "--cache", str(tmp_path / "cach\xe9")])
        return status, *capsys.readouterr()

    run.folder = folder
    return run


def test_building_failing_to_build_and_reusing(matrix):
    status, table, progress = matrix("--format", "json")
    rows = json.loads(table)["rows"]
    assert status == 3
    assert [(row["verdict"], row["cause"]) for row in rows] == [
        ("unknown", None),
        ("fails", "no-framework"),
    ]
    assert rows[0]["details"].startswith("Could not be built: ")
    assert "Hash mismatch" in rows[0]["details"]
    assert "[2/2] no-framework: installing" in progress
    assert (matrix.folder / rows[1]["sources"][0]).exists()

    status, table, progress = matrix("no-framework", "--format", "markdown")
    assert (status, "installing" in progress) == (0, False)
    assert "reusing the built cell" in progress
    assert table.strip() == (matrix.folder / "table.md").read_text().strip()

    (matrix.folder / "cells.toml").write_text(CELLS.replace('expect = "no-framework"', ""))
    status, table, progress = matrix("no-framework")
    assert status == 1
    assert "expected it to pass" in progress


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("cells.toml", CELLS.replace("1.16.0", "1.15.0"), "run `nox -s lock -- unbuildable`"),
        ("locks/no-framework.json", "{", "no-framework.json is not valid JSON"),
        ("results/unbuildable/x.json", '{"format": 2}', "reads format 1, not 2"),
    ],
)
def test_bad_input_stops_the_run_before_anything_is_built(matrix, file, content, message):
    (matrix.folder / file).parent.mkdir(parents=True, exist_ok=True)
    (matrix.folder / file).write_text(content)
    status, _, progress = matrix()
    assert (status, "installing" in progress) == (2, False)
    assert message in progress
