"""The builds that this session has installed, judged by the frameworks themselves."""

import sys

import pytest
from support.seeded import given, st

from pytest_gpuenv.frameworks.tensorflow.adapter import TensorFlow
from pytest_gpuenv.stack.builds import read_tensorflow, read_torch
from pytest_gpuenv.stack.dlopen import cudnn_version


def test_the_installed_tensorflow():
    import tensorflow as tf

    build = TensorFlow().build()
    assert (build.version, build.has_cuda) == (tf.__version__, tf.test.is_built_with_cuda())
    assert bool(build.libraries) == build.has_cuda


if sys.version_info >= (3, 8):

    def test_the_installed_pytorch():
        import torch

        from pytest_gpuenv.frameworks.torch.adapter import Torch

        build = Torch().build()
        assert (build.version, build.cuda) == (torch.__version__, torch.version.cuda)
        assert build.has_cuda == torch.backends.cuda.is_built()


@pytest.mark.parametrize("line", ["cuda = '11.8'", "cuda: Optional[str] = '11.8'"])
def test_a_cuda_build_of_pytorch(tmp_path, line):
    (tmp_path / "version.py").write_text(f"__version__ = '2.1.0+cu118'\n{line}\nhip = None\n")
    assert read_torch(tmp_path)[:4] == ("torch", "2.1.0+cu118", True, "11.8")


def test_what_the_files_do_not_say_is_unknown(tmp_path):
    assert read_torch(tmp_path).has_cuda is None
    assert read_tensorflow(tmp_path).has_cuda is None


@given(st.binary(max_size=200), st.sampled_from([b"", b"\x7fELF", b"\x7fELF\x02\x01\x01"]))
def test_a_damaged_binary_names_no_libraries(tmp_path, junk, start):
    header = tmp_path / "include/third_party/gpus/cuda/cuda_config.h"
    header.parent.mkdir(parents=True, exist_ok=True)
    header.write_text('#define TF_CUDA_VERSION "12.5.1"\n#define TF_CUDNN_VERSION "9"\n')
    (tmp_path / "libtensorflow_framework.so.2").write_bytes(start + junk)
    build = read_tensorflow(tmp_path)
    assert (build.cuda, build.libraries) == ("12.5", ())


@pytest.mark.parametrize(("number", "text"), [(7005, "7.0.5"), (8907, "8.9.7"), (92900, "9.29.0")])
def test_cudnns_version_numbers(number, text):
    assert cudnn_version(number) == text
