"""Ask native libraries questions in a child process, where a hang or crash does no harm."""

import json
import os
import subprocess
import sys
from typing import Any, Dict, List, Optional, Sequence

_RUN_MAIN = (
    "import importlib, json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "importlib.import_module(sys.argv.pop(1)).main()"
)


class ProbeError(Exception):
    """The child gave no answer."""


def module_command(module: str, *arguments: str) -> List[str]:
    """A command that calls `module.main()` with this interpreter and its import path."""
    path = [os.path.abspath(entry) for entry in sys.path]
    return [sys.executable, "-c", _RUN_MAIN, json.dumps(path), module, *arguments]


def ask(
    module: str, arguments: Sequence[str], seconds: float, env: Optional[Dict[str, str]] = None
) -> Any:
    """Run `module.main()` in a child and return the JSON on the last line that it prints."""
    child = subprocess.Popen(
        module_command(module, *arguments),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
    )
    try:
        output, error = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ProbeError(f"gave no answer in {seconds:g} s") from None
    finally:
        child.kill()  # No wait follows: a process stuck in a driver may never end.
    if child.returncode:
        last_words = error.decode(errors="replace").strip().splitlines()[-1:]
        raise ProbeError(": ".join([f"ended with status {child.returncode}", *last_words]))
    return json.loads(output.decode(errors="replace").splitlines()[-1])
