"""From a report of the smoke suite to a result, and to a row of the table."""

import dataclasses
from pathlib import Path

import pytest

from pytest_gpuenv.findings.finding import Finding
from pytest_gpuenv.findings.report import make_report
from pytest_gpuenv.matrix.cells import Cell, Matrix
from pytest_gpuenv.matrix.locks import Lock
from pytest_gpuenv.matrix.results import judge, read_results, save_result, without_verdict
from pytest_gpuenv.matrix.table import as_markdown, table_rows
from pytest_gpuenv.stack.machine import Gpu, Machine

CELL = Cell("one", "3.11", "tensorflow[and-cuda]==2.22.0")
CARD = Machine([Gpu("Tesla T4", "GPU-1", "7.5", 1, 1)], "550.54")
LOADS = {"name": "libcublas.so.12", "path": "/cell/lib/x", "version": "12.9.1", "error": None}
MISSING = {"name": "libcudnn.so.9", "path": None, "version": None, "error": "not found"}


def result_of(device="cpu", causes=(), severity="note", libraries=(LOADS,), test="a::stack"):
    findings = [Finding(cause, f"{cause} in /cell/lib.", severity=severity) for cause in causes]
    environment = {"frameworks": [{"libraries": list(libraries)}]}
    tests = [{"id": test, "outcome": "passed"}]
    report = make_report(findings, device, 0, environment=environment, tests=tests)
    blank = without_verdict(CELL, Lock([], []), CARD if device == "real" else Machine(), "")
    return judge(blank, report, Path("/cell"))


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({}, ("works", ["loaded"], "load")),
        ({"device": "real"}, ("works", ["loaded", "gpu"], "smoke suite")),
        ({"causes": ["cudnn-version-mismatch"]}, ("fails", ["loaded"], "version rule")),
        (
            {"causes": ["missing-cuda-library"], "libraries": [MISSING]},
            ("fails", ["loaded"], "load"),
        ),
        ({"causes": ["no-steps"], "severity": "error"}, ("fails", ["loaded"], "smoke suite")),
        ({"causes": ["not-observed"], "severity": "warning"}, ("unknown", [], None)),
        ({"causes": ["no-driver"], "severity": "error"}, ("unknown", [], None)),
        ({"libraries": [{**LOADS, "path": "/usr/local/cuda/x"}]}, ("unknown", [], None)),
        ({"causes": ["out-of-memory"], "severity": "error"}, ("unknown", [], None)),
        ({"causes": ["timeout"], "severity": "error"}, ("unknown", [], None)),
        ({"causes": ["protobuf-mismatch"]}, ("fails", ["loaded"], "smoke suite")),
        ({"libraries": []}, ("unknown", [], None)),
        (
            {
                "device": "real",
                "test": "gpuenv::usable_gpu",
                "causes": ["cuda-version-mismatch"],
                "severity": "error",
                "libraries": [MISSING],
            },
            ("fails", ["loaded"], "load"),
        ),
    ],
)
def test_verdict_evidence_and_what_decided(run, expected):
    result = result_of(**run)
    assert (result.verdict, result.evidence, result.decided_by) == expected
    assert "/cell/" not in repr(result)


def test_only_a_gpu_makes_a_cell_known_good(tmp_path):
    for device in "cpu", "real":
        save_result(tmp_path, result_of(device))
    on_cpu, on_gpu = (row.texts for row in table_rows(Matrix(tmp_path, [CELL], []), []))
    assert on_cpu[1:5] == ["12.9", "-", "expected to work", "inspected, loaded"]
    assert "not run on a GPU" in on_cpu[5]
    assert on_gpu[3:5] == ["known good", "inspected, loaded, gpu"]
    assert "Tesla T4, capability 7.5, driver 550.54" in on_gpu[5]


def test_a_failure_to_build_does_not_erase_a_verdict(tmp_path):
    verdict = result_of()
    save_result(tmp_path, verdict)
    save_result(tmp_path, without_verdict(CELL, Lock([], []), Machine(), "Could not be built"))
    assert read_results(tmp_path, CELL) == [verdict]


def test_text_stays_text_in_markdown(tmp_path):
    result = dataclasses.replace(result_of(), summary="a | <b>\n*c*")
    assert r"| a \| \<b\> \*c\* Decided" in as_markdown(
        table_rows(Matrix(tmp_path, [CELL], []), [result])
    )


def test_a_cell_that_cannot_use_the_card_names_it(tmp_path):
    result = result_of("real", ["unsupported-gpu-arch"], "error", test="gpuenv::usable_gpu")
    (row,) = table_rows(Matrix(tmp_path, [CELL], []), [result])
    assert row.details.endswith("smoke suite; on Tesla T4, capability 7.5, driver 550.54.")
