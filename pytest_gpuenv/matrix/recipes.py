"""A cell as one file that rebuilds it anywhere: a Dockerfile, or a conda environment."""

import functools
import importlib.metadata
import json
import shlex
from pathlib import Path

import jinja2

from .cells import Cell
from .files import MatrixError
from .locks import Lock, conda_specs, pip_requirements
from .wheels import hashed_pin


def dockerfile(cell: Cell, lock: Lock | None, base: str, certificates: bool = False) -> str:
    """With `certificates`, the installer trusts the file host.crt of the build's context."""
    source = "image" if cell.image else "apt" if cell.apt else "lock"
    conda = conda_specs(cell)
    if lock:
        conda = ['{name} =={version} {build}[sha256="{sha256}"]'.format(**p) for p in lock.conda]
    return (
        _templates()
        .get_template(f"cuda-from-{source}.Dockerfile")
        .render(
            cell=cell,
            base=base,
            certificates=certificates,
            locked=lock is not None,
            conda=conda,
            pip=list(map(hashed_pin, lock.pip)) if lock else pip_requirements(cell),
            tools=[f"{name}=={importlib.metadata.version(name)}" for name in ("py-rattler", "uv")],
        )
    )


def conda_environment(cell: Cell, lock: Lock | None) -> str:
    if cell.needs_docker:
        raise MatrixError(f"The CUDA of {cell.id} is not from conda-forge; export a Dockerfile.")
    conda, pip = conda_specs(cell), pip_requirements(cell)
    if lock:
        conda = ["{name}={version}={build}".format(**package) for package in lock.conda]
        pip = ["{name}=={version}".format(**package) for package in lock.pip]
    lines = [
        "# conda env create --file environment.yml; then, with the environment active:",
        '# export LD_LIBRARY_PATH="$CONDA_PREFIX/lib"',
        f"name: {json.dumps(cell.id)}",
        "channels: [conda-forge, nodefaults]",
        "dependencies:",
        *(f"  - {json.dumps(spec)}" for spec in [*conda, "pip"]),
        "  - pip:",
        *(f"      - {json.dumps(requirement)}" for requirement in pip),
    ]
    return "\n".join([*lines, ""])


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("dockerfiles")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = shlex.quote
    return templates
