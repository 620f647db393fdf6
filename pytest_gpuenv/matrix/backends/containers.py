"""The Docker backend: a cell is an image, and each run of it a container."""

import contextlib
import io
import os
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import docker
import psutil
from docker.errors import NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, Mount

from ..job import CellError, Job, Progress
from ..workspace import REPORT, python_path
from .backend import SECONDS_TO_STOP, Backend
from .engine import LABEL, connect, explained, fetch, image_id
from .images import build_image, tag_of

_WORK = PurePosixPath("/gpuenv")
# Loader workers pass batches through it, and Docker's default is 64 MB. Only what is used counts.
_SHARED_MEMORY = "8g"


def check_engine(base_image: str, gpu: str | None, progress: Progress) -> None:
    """Raises CellError unless the engine answers, and gives a container that GPU."""
    with contextlib.closing(connect()) as client, explained():
        if gpu:
            fetch(client, base_image, progress)
            with _container(client, base_image, gpu):
                pass


class DockerCell(Backend):
    name = "docker"
    prefix = Path("/opt/cell")

    def is_built(self) -> bool:
        with contextlib.closing(connect()) as client, explained():
            return image_id(client, tag_of(client, self._job)) is not None

    def build(self, progress: Progress) -> None:
        with contextlib.closing(connect()) as client, explained():
            build_image(client, self._job, progress)

    def run(self, work: Path, arguments: list[str], gpu: str | None, log: Path) -> int:
        with contextlib.closing(connect()) as client, explained():
            user = _user(client)
            settings = _settings(self._job) | {"user": "{}:{}".format(*user)}
            with _container(client, tag_of(client, self._job), gpu, **settings) as container:
                _send(work, container, user)
                status = self._execute(client, container, ["python", *arguments], log)
                _receive_report(container, work)
                if status is None:
                    raise self._job.options.timed_out()
                return status

    def _execute(
        self, client: docker.DockerClient, container: Container, command: list[str], log: Path
    ) -> int | None:
        """The exit status, or None if the time ran out."""
        process = client.api.exec_create(container.id, command, workdir=str(_WORK / "project"))
        output = client.api.exec_start(process["Id"], stream=True)
        # A stream ignores time limits, so another thread reads it.
        copying = threading.Thread(target=_copy, args=(output, log), daemon=True)
        copying.start()
        copying.join(self._job.options.timeout)
        if copying.is_alive():
            container.exec_run(["sh", "-c", "kill -INT -1"])  # all but the first process
            copying.join(SECONDS_TO_STOP)
            return None
        return client.api.exec_inspect(process["Id"])["ExitCode"]


@contextlib.contextmanager
def _container(
    client: docker.DockerClient, image: str, gpu: str | None, **settings: Any
) -> Iterator[Container]:
    """Its first process only reads from us, so the engine removes it even if we are killed."""
    container = client.containers.create(
        image,
        entrypoint=["cat"],
        command=[],
        stdin_open=True,
        auto_remove=True,
        labels=[LABEL],
        device_requests=[DeviceRequest(device_ids=[gpu], capabilities=[["gpu"]])] if gpu else [],
        **{"network_mode": "none", **settings},
    )
    try:
        with contextlib.closing(container.attach_socket(params={"stdin": 1, "stream": 1})):
            container.start()
            yield container
    finally:
        _remove(container)


def _remove(container: Container) -> None:
    """The engine may be at it already, or be gone."""
    with contextlib.suppress(CellError), explained():
        container.remove(force=True)
    with contextlib.suppress(CellError), explained():
        container.wait(condition="removed", timeout=60)


def _settings(job: Job) -> dict[str, Any]:
    options = job.options
    mounts = [
        Mount(
            target=str(_WORK / "project" / mount.target / part),
            source=str(mount.source / part),
            type="bind",
            read_only=not mount.writable,
        )
        for mount in options.mounts
        for part in ([Path()] if mount.writable else _file_systems_in(mount.source))
    ]
    # The user has no entry in the image's /etc/passwd.
    env = {"PYTHONPATH": python_path(_WORK), "HOME": str(_WORK), "USER": "gpuenv", **options.env}
    return {
        "environment": env,
        "mounts": mounts,
        "network_mode": options.network or "none",
        "shm_size": _SHARED_MEMORY,
    }


def _file_systems_in(source: Path) -> list[Path]:
    """Before Docker 25, one that is mounted within a read-only mount stays writable."""
    real = source.resolve()
    points = {real, *(Path(each.mountpoint) for each in psutil.disk_partitions(all=True))}
    return sorted(point.relative_to(real) for point in points if point.is_relative_to(real))


def _user(client: docker.DockerClient) -> tuple[int, int]:
    """Ours, so that we own what is written to a mount. To a rootless engine we are root."""
    if not hasattr(os, "getuid") or "name=rootless" in (client.info()["SecurityOptions"] or ()):
        return 0, 0
    return os.getuid(), os.getgid()


def _send(work: Path, container: Container, user: tuple[int, int]) -> None:
    """Copied and not mounted, which also works where the engine is on another machine."""

    def owned(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid, entry.gid = user
        return entry

    with tempfile.TemporaryFile(dir=work.parent) as file:
        with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
            archive.add(work, _WORK.name, filter=owned)
        file.seek(0)
        container.put_archive("/", file)


def _receive_report(container: Container, work: Path) -> None:
    with contextlib.suppress(NotFound):
        chunks, _ = container.get_archive(str(_WORK / REPORT))
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            report = archive.extractfile(REPORT)
            (work / REPORT).write_bytes(report.read() if report else b"")


def _copy(output: Iterator[bytes], log: Path) -> None:
    # If the engine goes away, the next request says so.
    with log.open("wb", buffering=0) as file, contextlib.suppress(Exception):
        file.writelines(output)
