"""The plugin as a user installs it, outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FRAMEWORKS = (
    ["tensorflow"] if sys.version_info < (3, 8) else ["jax", "spacy", "tensorflow", "torch"]
)


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    assert built.name.endswith("-py3-none-any.whl")
    return built


def git_url(folder):
    """Of a repository that holds the working tree as it is now."""
    shutil.copytree(str(ROOT / "pytest_gpuenv"), str(folder / "pytest_gpuenv"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(str(ROOT / name), str(folder))
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "all"]:
        run("git", *command, cwd=str(folder))
    return f"git+{folder.as_uri()}"


@pytest.fixture(params=[wheel, git_url])
def installed(request, project, tmp_path):
    """A new environment with the plugin, which borrows this session's other packages."""
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/python*/site-packages")
    source = request.param(tmp_path / "source")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages, source)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("pytest_gpuenv") and not (packages / entry.name).exists():
            os.symlink(str(entry), str(packages / entry.name))
    for name in "PYTHONPATH", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD":
        del project.env[name]
    project.python = str(venv / "bin" / "python")
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    return project


def test_in_an_empty_folder(installed):
    on_cpu = installed.run("--gpu-smoke", "--gpu-device=cpu")
    notes = [finding["cause"] for finding in on_cpu.report["findings"]]
    assert on_cpu.status == 0
    assert f"{5 * len(FRAMEWORKS)} passed" in on_cpu.output
    assert [entry["name"] for entry in on_cpu.report["environment"]["frameworks"]] == FRAMEWORKS

    real = installed.run("--gpu-smoke")
    assert (real.status, real.outcomes) == (1, {"usable_gpu": "failed"})
    assert "gpu-hidden" in real.causes
    for framework in FRAMEWORKS:
        assert f"{framework} says: " in real.output
    assert set(notes) <= set(real.causes)
