"""How JAX is published and installed, and how an installed build is read."""

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Dict, Iterator, List, Optional, Sequence, Tuple

from pytest_gpuenv.compatibility.nvidia import library_files, toolkit_code
from pytest_gpuenv.compatibility.published import Published, published, release_of
from pytest_gpuenv.core.build import Build, Evidence, GpuCode, Release, Wanted
from pytest_gpuenv.core.files import text_of
from pytest_gpuenv.core.packaging import Packaging
from pytest_gpuenv.core.versions import major, minor, older, public
from pytest_gpuenv.probe.environment import Distribution, Environment

if TYPE_CHECKING:
    from pytest_gpuenv.project.requirements import RequirementLine

# Up to 0.4.29, the usual CUDA build was a jaxlib with a label, from this page.
_OLD_BUILDS = "https://storage.googleapis.com/jax-releases/jax_cuda_releases.html"
_FIRST_AS_PLUGIN, _FIRST_WITH_WHEELS = "0.4.30", "0.4.7"
_CUDAS = ("13", "12", "11")  # The newest comes first.
# The libraries that JAX opens at run time, beside cuDNN.
_OPENED = ("cudart", "cublas", "cufft", "cusolver", "cusparse")


class JaxPackaging(Packaging):
    name = "jax"
    title = "JAX"
    aliases = ("jaxlib",)
    binaries = "jaxlib"
    parts = "jaxlib|jax-cuda.*"
    cuda_plugins = "jax-cuda.*"
    first_with_numpy_2 = "0.4.26"
    needs_its_minor_cuda = True

    def read_build(self, env: Environment, folder: Path) -> Build:
        for cuda in _CUDAS:
            plugin = env.distribution(f"jax-cuda{cuda}-plugin")
            if plugin:
                return self._read_plugin(env, plugin, cuda)
        # Before 0.4.26, CUDA came in a special build of jaxlib.
        own, jaxlib = env.distribution("jax"), env.distribution("jaxlib")
        label = re.search(r"\+cuda(\d\d)", jaxlib.version if jaxlib else "")
        site_packages = jaxlib.site_packages if jaxlib else folder.parent
        has_cuda = bool(label) or any(site_packages.glob("jaxlib/cuda/*.so"))
        return Build(self, own.version if own else None, has_cuda, label and label.group(1))

    def _read_plugin(self, env: Environment, plugin: Distribution, cuda: str) -> Build:
        jaxlib, cudnn = env.distribution("jaxlib"), plugin.least_required("nvidia-cudnn")
        cudnn_files = [f"libcudnn.so.{major(cudnn)}"] if cudnn else []
        wheels = env.wheel_folders("lib")
        loader = text_of(plugin.site_packages / f"jax_plugins/xla_cuda{cuda}/__init__.py")
        return Build(
            self,
            version=jaxlib.version if jaxlib else plugin.version,
            has_cuda=True,
            cuda=cuda,
            cudnn=cudnn,
            libraries=[*library_files(cuda, _OPENED), *cudnn_files],
            runpath=wheels,
            preloads=wheels if "_load_nvidia_libraries" in loader else (),
        )

    def completed(self, build: Build) -> Build:
        """Add that XLA compiles the kernels as JAX runs, for any card that its CUDA can target."""
        code = build.code or (toolkit_code(build.cuda) if build.cuda else None)
        build = super().completed(build)
        needs = [*build.needs, *_undeclared_needs(public(build.version))]
        return build._replace(uses_xla=True, code=code, needs=needs)

    def releases(self) -> Sequence[Release]:
        return _releases()

    def has_cuda_on_windows(self, version: Optional[str]) -> bool:
        return False

    def pip_brings_cuda(self, build: Build) -> bool:
        return not older(build.version, _FIRST_WITH_WHEELS)

    def requirement(self, build: Build, with_cuda: bool = True) -> str:
        kind = "_pip" if older(build.version, _FIRST_AS_PLUGIN) else ""
        kind = (kind if with_cuda else "-local") if self.pip_brings_cuda(build) else "_cudnn86"
        extra = f"cuda{major(build.cuda)}{kind}"
        return f"jax[{extra}]=={public(build.version)}" if build.version else f"jax[{extra}]"

    def install_arguments(self, build: Build, with_cuda: bool = True) -> List[str]:
        # The releases for cuDNN 8 do not all keep pip from taking cuDNN 9.
        has_old_cudnn = with_cuda and self.pip_brings_cuda(build) and major(build.cudnn) == "8"
        limit = [f"nvidia-cudnn-cu{major(build.cuda)}<9"] if has_old_cudnn else []
        requirement, *rest = super().install_arguments(build, with_cuda)
        return [requirement, *limit, *rest]

    def index_arguments(self, version: Optional[str]) -> List[str]:
        return ["--find-links", _OLD_BUILDS] if older(version, _FIRST_AS_PLUGIN) else []

    def cuda_variant(self, build: Build, cuda_major: int) -> str:
        return self.requirement(build._replace(cuda=str(cuda_major)))

    def as_installed(
        self, wanted: Wanted, lines: Sequence["RequirementLine"], system: str
    ) -> Wanted:
        """Take CUDA's version from the plugin, or from jaxlib's label. Else it is the CPU build."""
        own = [line for line in lines if re.fullmatch(self.parts, line.name)]
        for line in own:
            named = re.match(r"jax-cuda(\d\d)-plugin|jaxlib.*(?:\+|%2B)cuda(\d\d)", line.text)
            if named:
                return wanted._replace(cuda=named[1] or named[2])
        place = next((line.url for line in own if line.url), None)
        if place:
            return wanted._replace(doubt=f"Its jaxlib is installed from {place}.")
        has_page = any("jax_cuda_releases" in each for line in lines for each in line.indexes)
        if older(wanted.versions, "0.4"):  # The data lacks its extras, and its builds for CUDA.
            has_extra = any(line.extras for line in lines if line.name == "jax")
            return wanted._replace(cpu_only=not (has_page or has_extra))
        if has_page and older(wanted.versions, _FIRST_AS_PLUGIN):
            # Among builds of one version, pip takes the one whose label sorts last.
            cudas = (major(each.build.cuda) for each in wanted.releases())
            return wanted._replace(cuda=next(cudas, None))
        return wanted._replace(cpu_only=bool(release_of("jax", wanted.versions)))


PACKAGING = JaxPackaging()


def _undeclared_needs(version: str) -> Iterator[Tuple[str, str]]:
    """Yield the limits that old releases check or fail on at import, and do not declare."""
    if older(version, "0.4.24"):  # It uses scipy.linalg.tril.
        yield "scipy", "<1.13"
    release = release_of("jax", version) if older(version, _FIRST_AS_PLUGIN) else None
    for text in release.requires if release else ():
        oldest = re.match(r'jaxlib==([\d.]+); extra == "minimum.jaxlib"', text)
        if oldest:
            yield "jaxlib", f">={oldest[1]},<={version}"


@functools.lru_cache(maxsize=None)
def _releases() -> List[Release]:
    """List each release's builds, newest first, from the metadata of JAX and its plugins."""
    found = (
        _old_release(jax, cuda) if older(jax.version, _FIRST_AS_PLUGIN) else _with_plugin(jax, cuda)
        for jax in published("jax")
        for cuda in _CUDAS
        if not jax.yanked
    )
    return list(filter(None, found))


def _with_plugin(jax: Published, cuda: str) -> Optional[Release]:
    plugin = release_of(f"jax-cuda{cuda}-plugin", jax.version)
    if not plugin or plugin.yanked or not any(plugin.name in text for text in jax.requires):
        return None
    least = _least_versions(plugin.requires, "with.cuda")
    # XLA compiles as it runs, but only for the generations that the plugin was built for.
    code = GpuCode(plugin.capabilities)
    build = Build(PACKAGING, jax.version, True, least["cuda-runtime"], least["cudnn"], code=code)
    pythons = [each for each in plugin.pythons("linux") if jax.installs_on("linux", each)]
    return Release(PACKAGING.completed(build), {"linux": pythons}, str(plugin), Evidence.INSPECTED)


def _old_release(jax: Published, cuda: str) -> Optional[Release]:
    labels = re.findall(rf"jaxlib==[\d.]+(\+cuda{cuda}\.cudnn(\d)(\d))", " ".join(jax.requires))
    if not labels:
        return None
    label, *cudnn = max(labels)
    first = {"11": "11.8", "12": "12.0"}[cuda]
    toolkit = _least_versions(jax.requires, f"cuda{cuda}.pip").get("cuda-runtime", first)
    code = toolkit_code(toolkit, least="5.2")
    build = Build(PACKAGING, jax.version + label, True, toolkit, ".".join(cudnn), code=code)
    # PyPI has lost most of these releases of jaxlib, and its oldest stands in for them.
    jaxlib = release_of("jaxlib", jax.version) or published("jaxlib")[-1]
    pythons = [each for each in jaxlib.pythons("linux") if jax.installs_on("linux", each)]
    return Release(PACKAGING.completed(build), {"linux": pythons}, _OLD_BUILDS)


def _least_versions(requires: Sequence[str], extra: str) -> Dict[str, str]:
    """Return the oldest "cuda-runtime" and "cudnn" that an extra's requirements allow."""
    pattern = rf'nvidia-(cuda-runtime|cudnn)\b.*>=([\d.]+).*extra == "{extra}"'
    return {m[1]: minor(m[2]) for m in map(re.compile(pattern).match, requires) if m}
