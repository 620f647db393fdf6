"""A real Docker engine of the tests' own, and a base image made with debootstrap."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import docker
import pytest
from support.cells import SmallMatrix
from support.project import wait_until

BASE = "gpuenv-test-base"


class Engine:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp())  # Below pytest's, a socket's path would be too long.
        self.address = f"unix://{self.folder}/docker.sock"
        (self.folder / "daemon.json").write_text("{}")
        self.start()

    def start(self):
        places = {
            "config-file": "daemon.json",
            "data-root": "data",
            "exec-root": "exec",
            "pidfile": "pid",
        }
        command = ["dockerd", f"--host={self.address}", "--bridge=none", "--iptables=false"]
        command += ["--ip-forward=false", "--ip-masq=false", "--shutdown-timeout=1"]
        command += [f"--{option}={self.folder / name}" for option, name in places.items()]
        with (self.folder / "log").open("ab") as log:
            self._daemon = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._answers)

    def stop(self):
        self._daemon.terminate()
        self._daemon.wait()

    def containers(self):
        return self.client.api.containers(all=True)

    def _answers(self):
        assert self._daemon.poll() is None, (self.folder / "log").read_text()
        try:
            self.client = docker.DockerClient(self.address, timeout=600)
        except docker.errors.DockerException:
            return False
        return True


@pytest.fixture(scope="session")
def engine():
    engine = Engine()
    try:
        root, archive = engine.folder / "root", engine.folder / "root.tar"
        contents = "--variant=minbase", "--include=ca-certificates"
        subprocess.run(["debootstrap", *contents, "bookworm", root], check=True)
        subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
        engine.client.api.import_image_from_file(str(archive), repository=BASE)
        yield engine
    finally:
        engine.stop()
        # The engine leaves the host's network mounted there.
        subprocess.run(["umount", "--quiet", engine.folder / "exec/netns/default"])
        shutil.rmtree(engine.folder)


@pytest.fixture
def matrix(project, small_lock, engine, tmp_path):
    project.env["DOCKER_HOST"] = engine.address
    usual = "--backend=docker", f"--base-image={BASE}"
    yield SmallMatrix(project, small_lock, tmp_path / "cache", *usual)
    wait_until(lambda: not engine.containers())
