"""A cell's Docker image, built from the very Dockerfile that `gpuenv export` prints."""

import collections
import contextlib
import hashlib
import io
import os
import re
import ssl
import tarfile
from pathlib import Path

import docker
from docker.errors import APIError

from ..job import CellError, Job, Progress
from ..recipes import dockerfile
from .engine import LABEL, PLATFORM, fetch, image_id

_PASSED_ON = ("GPUENV_CONDA_CHANNEL", "UV_DEFAULT_INDEX", "PIP_INDEX_URL")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_LINES_OF_ERROR = 8


def tag_of(client: docker.DockerClient, job: Job) -> str:
    """By the hash of its inputs: the recipe, which has the lock in it, and the base images."""
    recipe = dockerfile(job.cell, job.lock, job.options.base_image)
    inputs = [recipe, *(image_id(client, name) for name in _bases(recipe))]
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    return f"{LABEL}:{job.cell.id.replace('+', '_')}-{digest}"


def build_image(client: docker.DockerClient, job: Job, progress: Progress) -> None:
    certificates = _certificates()
    recipe = dockerfile(job.cell, job.lock, job.options.base_image, bool(certificates))
    for name in _bases(recipe):
        fetch(client, name, progress)
    tag = tag_of(client, job)
    progress(f"building {tag} from {job.lock.download_size / 1e6:,.0f} MB of packages")
    chunks = client.api.build(
        fileobj=_context({"Dockerfile": recipe.encode(), "host.crt": certificates}),
        custom_context=True,
        tag=tag,
        decode=True,
        rm=True,
        forcerm=True,
        platform=PLATFORM,
        network_mode="host",  # It reaches the indexes as the host does.
        buildargs={name: os.environ[name] for name in _PASSED_ON + _PROXIES if name in os.environ},
    )
    last_lines: collections.deque[str] = collections.deque(maxlen=_LINES_OF_ERROR)
    for chunk in chunks:
        lines = re.sub(r"\x1b\[\d*m", "", chunk.get("stream", "")).splitlines()
        last_lines.extend(line[:300] for line in lines if line.strip() and line[:5] != " --->")
        if "error" in chunk:
            raise CellError("\n".join([*last_lines, chunk["error"][-200:]]))
    _remove_installer(client, job)


def _bases(recipe: str) -> list[str]:
    return sorted(set(re.findall(r"^FROM (\S+)", recipe, re.MULTILINE)))


def _certificates() -> bytes:
    """Those that the host trusts, which behind a company's proxy are not the usual ones."""
    bundle = ssl.get_default_verify_paths().cafile
    return Path(bundle).read_bytes() if bundle else b""


def _context(files: dict[str, bytes]) -> io.BytesIO:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    buffer.seek(0)
    return buffer


def _remove_installer(client: docker.DockerClient, job: Job) -> None:
    """Its last layer is a second copy of the cell. Those below serve the next build."""
    filters = {"dangling": True, "label": f"{LABEL}.installer={job.cell.id}"}
    for image in client.api.images(filters=filters, quiet=True):
        with contextlib.suppress(APIError):
            client.api.remove_image(image, noprune=True)
