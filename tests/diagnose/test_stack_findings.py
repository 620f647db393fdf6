"""The rules. `nox -s slow` applies them to real CUDA libraries."""

import pytest

from pytest_gpuenv.diagnose.stack import stack_findings
from pytest_gpuenv.stack.builds import Build
from pytest_gpuenv.stack.libraries import Library, load_libraries


@pytest.mark.parametrize(
    ("version", "cuda", "compiled", "cudnn", "cudnn_for", "fits"),
    [
        ("1.6.0", "9.0", "7", "7.0.5", "9.0", True),
        ("1.6.0", "9.0", "7", "7.1.1", "9.0", False),
        ("1.15.5", "10.0", "7", "7.6.5", "10.0", True),
        ("1.15.5", "10.0", "7", "7.5.0", "10.0", False),
        ("1.15.5", "10.0", "7", "7.6.5", "9.2", False),
        ("2.10.1", "11.2", "8", "8.0.5", "11.0", False),
        ("2.10.1", "11.2", "8", "8.9.7", "11.8", True),
        ("2.22.0", "12.5", "9.10.0", "9.9.0", "12.9", False),
        ("2.22.0", "12.5", "9.10.0", "9.29.0", "12.9", True),
        ("2.4.0", "11.0", "8", "8.0.5", "11.0", True),
    ],
)
def test_a_cudnn_that_loads_must_also_fit(version, cuda, compiled, cudnn, cudnn_for, fits):
    build = Build("tensorflow", version, True, cuda, compiled)
    findings = stack_findings(build, [Library("libcudnn.so", "/lib", cudnn, None, cudnn_for)])
    assert [finding.cause for finding in findings] == ([] if fits else ["cudnn-version-mismatch"])


@pytest.mark.parametrize(
    ("present", "cause"),
    [([], "missing-cuda-library"), (["libcuother.so.10.1.243"], "cuda-version-mismatch")],
)
def test_a_missing_library_is_told_from_another_version(tmp_path, present, cause):
    for name in present:
        (tmp_path / name).touch()
    build = Build("tensorflow", "1.1", True, "8.0", "5", ["libcuother.so.8.0"], [str(tmp_path)])
    (finding,) = stack_findings(build, load_libraries(build))
    assert finding.cause == cause
    assert "libcuother.so.8.0" in finding.message


def test_an_empty_file_of_the_right_name_is_no_library(tmp_path):
    (tmp_path / "libcublas.so.8.0").touch()
    build = Build("tensorflow", libraries=["libcublas.so.8.0"], runpath=[str(tmp_path)])
    (library,) = load_libraries(build)
    assert "file too short" in library.error


@pytest.mark.parametrize(
    ("version", "package"),
    [("1.6.0", "tensorflow-gpu"), ("2.10.1", "tensorflow"), ("2.20.0", "tensorflow[and-cuda]")],
)
def test_a_cpu_build_is_told_which_package_to_install(version, package):
    (finding,) = stack_findings(Build("tensorflow", version, has_cuda=False), [])
    assert finding.cause == "cpu-only-build"
    assert f"pip install '{package}=={version}'" in finding.advice
