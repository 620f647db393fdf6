"""Small shared libraries, compiled for the tests."""

import shutil
import subprocess
import sys


def compile_library(source, target, *flags):
    compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
    target.parent.mkdir(parents=True, exist_ok=True)
    command = [*compiler, "-shared", "-fPIC", "-o", str(target), str(source), *flags]
    subprocess.run(command, check=True)
    return target
