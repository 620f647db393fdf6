"""The framework and the plugin's dependencies from a Python package index, through uv."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import uv

from ..findings.causes import parse_toml
from .conda import GLIBC

_LINES_OF_ERROR = 8


class UvError(Exception):
    pass


def solve(requirements: list[str], python: str) -> list[dict[str, Any]]:
    """Only the hashes of the files that such a cell can install are kept."""
    platform = "x86_64-manylinux_" + GLIBC.replace(".", "_")
    target = ["--python-version", python, "--python-platform", platform]
    lock = parse_toml(_uv("compile", requirements, *target, "--format", "pylock.toml"))
    return [_locked(package) for package in lock["packages"]]


def install(packages: list[dict[str, Any]], python: Path, cache: Path) -> None:
    lines = [
        " --hash=sha256:".join([f"{package['name']}=={package['version']}", *package["sha256"]])
        for package in packages
    ]
    options = ["--require-hashes", "--no-deps", "--python", str(python), "--cache-dir", str(cache)]
    _uv("install", lines, *options, "--requirement")


def _locked(package: dict[str, Any]) -> dict[str, Any]:
    files = package.get("wheels") or [package["sdist"]]
    return {
        "name": package["name"],
        "version": package["version"],
        "size": max(file.get("size", 0) for file in files),
        "sha256": sorted(file["hashes"]["sha256"] for file in files),
    }


def _uv(command: str, requirements: list[str], *options: str) -> str:
    # In a folder of its own, where no project's settings for uv apply.
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        Path(folder, "requirements.txt").write_text("\n".join(requirements), encoding="utf-8")
        done = subprocess.run(
            [uv.find_uv_bin(), "pip", command, "--color", "never", *options, "requirements.txt"],
            cwd=folder,
            env={"UV_PYTHON_DOWNLOADS": "never", **os.environ},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if done.returncode:
        raise UvError("\n".join(done.stderr.strip().splitlines()[-_LINES_OF_ERROR:]))
    return done.stdout
