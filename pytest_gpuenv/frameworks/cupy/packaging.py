"""How CuPy is published and installed, and how an installed build is read."""

import re
from pathlib import Path

from pytest_gpuenv.compatibility.nvidia import library_files, toolkit_code
from pytest_gpuenv.core.build import Build
from pytest_gpuenv.core.packaging import Packaging
from pytest_gpuenv.core.versions import major, older
from pytest_gpuenv.probe.elf import read_binary
from pytest_gpuenv.probe.environment import Environment

# An extension module of CuPy links each of these. From 14.3, nvmath-python opens them instead.
_LIBRARIES = ("cublas", "curand", "cusolver", "cusparse")
_BINARIES = ("api/runtime", *(f"libs/{name}" for name in _LIBRARIES))


class CupyPackaging(Packaging):
    name = "cupy"
    title = "CuPy"
    distributions = "cupy(-(cuda|rocm).+)?"
    first_with_numpy_2 = "13.2"

    def read_build(self, env: Environment, folder: Path) -> Build:
        owner = env.owner(self, folder)
        named = re.search(r"cuda(\d\d)(\d?)", owner.name if owner else "")
        cuda = ".".join(filter(None, named.groups())) if named else None
        backends = folder.with_name("cupy_backends") / "cuda"
        paths = [path for name in _BINARIES for path in backends.glob(f"{name}.*so")]
        binaries = list(filter(None, map(read_binary, paths)))
        libraries = {name for binary in binaries for name in binary.cuda_libraries}
        if owner and owner.least_required("nvmath-python"):
            libraries.update(library_files(cuda, _LIBRARIES))
        finds_wheels = owner and owner.least_required("cuda-pathfinder")
        return Build(
            self,
            version=owner.version if owner else None,
            has_cuda=True,
            cuda=cuda,
            code=toolkit_code(cuda) if cuda else None,  # It compiles kernels as it runs.
            libraries=sorted(libraries),
            rpath=binaries[0].rpath if binaries else (),
            preloads=env.wheel_folders("lib") if finds_wheels else (),
        )

    def pip_brings_cuda(self, build: Build) -> bool:
        return not older(build.version, "14")

    def requirement(self, build: Build, with_cuda: bool = True) -> str:
        return f"cupy-cuda{major(build.cuda)}x{'[ctk]' if with_cuda else ''}=={build.version}"

    def cuda_variant(self, build: Build, cuda_major: int) -> str:
        return f"cupy-cuda{cuda_major}x"


PACKAGING = CupyPackaging()
