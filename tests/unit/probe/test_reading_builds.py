"""Reading builds and distributions from files that the tests write."""

import pytest
from support.seeded import given, st
from support.stacks import CUBIN, PTX, fat_binary

from pytest_gpuenv.core.build import Build
from pytest_gpuenv.core.versions import cudnn_version
from pytest_gpuenv.doctor.libraries import compiler_link
from pytest_gpuenv.frameworks.cupy.packaging import PACKAGING as CUPY
from pytest_gpuenv.frameworks.jax.packaging import PACKAGING as JAX
from pytest_gpuenv.frameworks.tensorflow.build import read_tensorflow
from pytest_gpuenv.frameworks.tensorflow.packaging import PACKAGING as TENSORFLOW
from pytest_gpuenv.frameworks.torch.packaging import PACKAGING as TORCH
from pytest_gpuenv.probe.elf import containers
from pytest_gpuenv.probe.environment import distributions_in, this_environment

ENTRIES = st.lists(st.tuples(st.sampled_from([PTX, CUBIN]), st.integers(20, 121)), max_size=4)


def environment_with(folder, distributions):
    """Return an environment that has only these distributions, given as {stem: requirement}."""
    for stem, requirement in distributions.items():
        (folder / f"{stem}.dist-info").mkdir()
        (folder / f"{stem}.dist-info" / "METADATA").write_text(f"Requires-Dist: {requirement}\n")
    path = [str(folder)]
    return this_environment([])._replace(path=path, distributions=distributions_in(path))


@pytest.mark.parametrize(
    ("requirement", "cudnn"),
    [
        ('nvidia-cudnn-cu12<10.0,>=9.8; extra == "with-cuda"', "9.8"),
        ("nvidia-cudnn-cu12 (==9.1.0.70)", "9.1.0"),
        ("nvidia-cudnn-cu12", None),
        ("nvidia-cudnn-cu12 >= ???", None),
    ],
)
def test_jaxs_cudnn_is_the_oldest_that_its_plugin_allows(tmp_path, requirement, cudnn):
    env = environment_with(
        tmp_path, {"jaxlib-0.6.2": "six", "jax_cuda12_plugin-0.6.2": requirement}
    )
    build = JAX.read_build(env, tmp_path / "jax")
    assert (build.version, build.cuda, build.cudnn) == ("0.6.2", "12", cudnn)


def test_cupy_that_needs_pathfinder_finds_nvidias_wheels_itself(tmp_path):
    (tmp_path / "nvidia/cublas/lib").mkdir(parents=True)
    env = environment_with(tmp_path, {"cupy_cuda12x-14.0.1": "cuda-pathfinder==1.*,>=1.3.3"})
    build = CUPY.read_build(env, tmp_path / "cupy")
    assert (build.cuda, build.preloads) == ("12", [str(tmp_path / "nvidia/cublas/lib")])


@pytest.mark.parametrize(
    ("cuda", "libraries"),
    [
        ("12", ["libcublas.so.12", "libcurand.so.10", "libcusolver.so.11", "libcusparse.so.12"]),
        ("13", ["libcublas.so.13", "libcurand.so.10", "libcusolver.so.12", "libcusparse.so.12"]),
        ("99", []),
    ],
)
def test_cupy_that_needs_nvmath_opens_the_libraries_of_its_cuda(tmp_path, cuda, libraries):
    env = environment_with(tmp_path, {f"cupy_cuda{cuda}x-14.3.0": "nvmath-python<2,>=1.1.0"})
    assert CUPY.read_build(env, tmp_path / "cupy").libraries == libraries


@pytest.mark.parametrize("line", ["cuda = '11.8'", "cuda: Optional[str] = '11.8'"])
def test_pytorchs_cuda_is_read_from_its_version_file(tmp_path, line):
    (tmp_path / "version.py").write_text(f"__version__ = '2.1.0+cu118'\n{line}\nhip = None\n")
    assert TORCH.read_build(this_environment([]), tmp_path)[:4] == (
        TORCH,
        "2.1.0+cu118",
        True,
        "11.8",
    )


def test_what_the_files_do_not_say_is_unknown(tmp_path):
    assert read_tensorflow(Build(TENSORFLOW), tmp_path).has_cuda is None


@given(st.binary(max_size=200), st.sampled_from([b"", b"\x7fELF", b"\x7fELF\x02\x01\x01"]))
def test_a_damaged_binary_is_named(tmp_path, junk, start):
    binary = tmp_path / "libtensorflow_framework.so.2"
    binary.write_bytes(start + junk)
    assert read_tensorflow(Build(TENSORFLOW, "2.20.0"), tmp_path).damaged == str(binary)


@given(st.lists(ENTRIES, max_size=4), st.binary(max_size=9), st.integers(0, 99))
def test_fat_binaries_are_read_up_to_where_they_are_cut(fat, padding, lost):
    data = padding.join(map(fat_binary, fat))
    assert list(containers(data, 0, len(data))) == list(map(frozenset, fat))
    read = list(containers(data[: max(len(data) - lost, 0)], 0, len(data)))
    assert read == list(map(frozenset, fat))[: len(read)]


@pytest.mark.parametrize(("number", "text"), [(7005, "7.0.5"), (8907, "8.9.7"), (92900, "9.29.0")])
def test_cudnns_version_number_is_spelled_out(number, text):
    assert cudnn_version(number) == text


@pytest.mark.parametrize(
    ("version", "is_flagged", "is_found"),
    [("2.13.1", False, False), ("2.13.1", True, True), ("2.14.0", False, True)],
)
def test_old_tensorflow_finds_the_compilers_wheel_only_by_a_flag(
    tmp_path, monkeypatch, version, is_flagged, is_found
):
    home = tmp_path / "nvidia/cuda_nvcc"
    for name in "bin/ptxas", "nvvm/libdevice/libdevice.10.bc":
        (home / name).parent.mkdir(parents=True)
        (home / name).touch()
    monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={home}" if is_flagged else "")
    build = read_tensorflow(Build(TENSORFLOW, version, cuda="11.8"), tmp_path / "tensorflow")
    link = compiler_link(build, environment_with(tmp_path, {}))
    assert (str(home) in link.text) == is_found
