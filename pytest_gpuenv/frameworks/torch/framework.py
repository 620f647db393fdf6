"""PyTorch's `Framework`. Every watched process imports this file, so its imports are lazy."""

import sys
from typing import Any, Optional

from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.core.frames import Activity
from pytest_gpuenv.core.framework import Checks, Framework
from pytest_gpuenv.core.hollow import hollow_run
from pytest_gpuenv.core.library_calls import LibraryCalls, ProcessGroup
from pytest_gpuenv.core.packaging import Packaging
from pytest_gpuenv.core.settings import Device
from pytest_gpuenv.core.versions import older
from pytest_gpuenv.simulate.start import running
from pytest_gpuenv.watch.outputs import NamedFingerprints
from pytest_gpuenv.watch.recorder import Recorder
from pytest_gpuenv.watch.recording import PLACEMENT, TRAINING

_DISTRIBUTED = "torch.distributed.distributed_c10d"

CALLS = LibraryCalls(
    reads_input=(
        "torch.utils.data.dataloader:DataLoader.__iter__",
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__",
    ),
    saves=(
        "safetensors.torch:save_file",
        "torch.distributed.checkpoint.state_dict_saver:save",
        "torch.jit._serialization:save",
        "torch.serialization:save",
    ),
    evaluates=(
        "torch.nn.modules.module:Module.eval",
        "transformers.modeling_utils:PreTrainedModel.eval",
    ),
    launches_kernels=(
        "torch._inductor.output_code:CompiledFxGraph.__call__",
        "torch.cuda.graphs:CUDAGraph.replay",
        "triton.runtime.jit:JITFunction.run",
    ),
    replaces_crash_handlers=(
        "torch.utils.data._utils.signal_handling:_set_worker_signal_handlers",
    ),
    process_group=ProcessGroup(
        join=f"{_DISTRIBUTED}:init_process_group",
        rank=lambda: sys.modules[_DISTRIBUTED].get_rank(),
        collectives=lambda: sys.modules[_DISTRIBUTED].group.WORLD._get_sequence_number_for_group(),
    ),
    activities={
        r"/torch/_dynamo/convert_frame\.py:|/torch/utils/cpp_extension\.py:": Activity.COMPILING,
        r"/torch/_inductor/(compile_fx|codecache|async_compile)\.py:": Activity.COMPILING,
        r"/triton/compiler/": Activity.COMPILING,
        r"/torch/utils/data/dataloader\.py:(_next_data|__next__)$": Activity.READING_INPUT,
        r"/torch/utils/data/_utils/worker\.py:_worker_loop$": Activity.LOADER_WORKER,
        r"/torch/distributed/(distributed_c10d|rendezvous|utils)\.py:": Activity.COLLECTIVE,
        r"/torch/nn/parallel/distributed\.py:|:_engine_run_backward$": Activity.REDUCING_GRADIENTS,
        r"/torch/cuda/|/torch/amp/grad_scaler\.py:": Activity.CHECKING_THE_DEVICE,
    },
)


class Torch(Framework):
    name = "torch"
    companions = ("accelerate", "lightning", "pytorch_lightning", "torchvision")
    calls = CALLS
    simulated = True
    runs_hollow = True

    @property
    def packaging(self) -> Packaging:
        from .packaging import PACKAGING

        return PACKAGING

    def attach(self, recorder: Recorder) -> None:
        super().attach(recorder)
        # Keras imports PyTorch halfway through its own import, so `watch` is too early.
        recorder.when_imported([self.name, "keras"], lambda: self._training.watch_keras())

    def watch(self, recorder: Recorder) -> None:
        from .watch.hollow import HollowWatcher
        from .watch.operations import watch_operations
        from .watch.peak import watch_peak
        from .watch.training import TrainingWatcher

        is_hollow = running() and hollow_run()
        self._training = HollowWatcher(recorder) if is_hollow else TrainingWatcher(recorder)
        watch_peak(recorder)
        with recorder.attaching(TRAINING):
            self._training.attach()
        with recorder.attaching(PLACEMENT):
            watch_operations(recorder)

    def checks(self, on_gpu: bool) -> Checks:
        from .checks import TorchChecks

        return TorchChecks("cuda" if on_gpu else "cpu")

    def fingerprints(self, model: Any) -> Optional[NamedFingerprints]:
        from .watch.tensors import state_fingerprints

        return state_fingerprints(model)

    def checkpoint_suffix(self, model: Any) -> str:
        return ".pt"

    def device(self, kind: Device) -> Any:
        import torch

        return torch.device("cpu" if kind is Device.CPU else "cuda:0")

    def simulate(self, cards: Cards) -> None:
        from .simulate import start

        start(cards)

    def can_be_simulated(self, version: Optional[str] = None) -> bool:
        from pytest_gpuenv.probe.environment import installed_version

        from .simulate import OLDEST

        return not older(version or installed_version(self.packaging), OLDEST)
