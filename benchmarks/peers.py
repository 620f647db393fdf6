"""What becomes of a suite of three tests when the second hangs or crashes, under each tool."""

import os
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
from timing import PYTEST

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.faults import FAULTS, suite_with

LIMIT, PATIENCE = 10, 40
TOOLS = {
    "pytest-timeout, signal": f"-p pytest_timeout --timeout={LIMIT} --timeout-method=signal",
    "pytest-timeout, thread": f"-p pytest_timeout --timeout={LIMIT} --timeout-method=thread",
    "--gpu-smoke": "-p pytest_gpuenv.plugin --gpu-smoke --gpu-device=cpu --gpu-frameworks=none "
    f"--gpu-stall={LIMIT}",
}


def outcome(folder, options):
    mark = uuid.uuid4().hex
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "STARTED_BY_BENCHMARK": mark}
    with tempfile.TemporaryFile() as output:
        streams = {"stdout": output, "stderr": output}
        run = psutil.Popen([*PYTEST, *options.split()], cwd=folder, env=env, **streams)
        hung = psutil.wait_procs([run], PATIENCE)[1]
        everything = psutil.process_iter(["environ"])
        left = [p for p in everything if mark in (p.info["environ"] or {}).values()]
        for process in left:
            process.kill()
        output.seek(0)
        if hung:
            return "hangs"
        result = "goes on" if b"1 failed, 2 passed" in output.read() else "ends the suite"
        return result + (f", {len(left)} left" if left else "")


def main():
    print(f"{'':<36}" + "".join(f"{tool:<26}" for tool in TOOLS))
    for fault, (body, _) in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_it.py").write_text(suite_with(body))
            outcomes = [outcome(folder, options) for options in TOOLS.values()]
        print(f"{fault:<36}" + "".join(f"{each:<26}" for each in outcomes), flush=True)


if __name__ == "__main__":
    main()
