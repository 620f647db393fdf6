"""What PyTorch tells a program about the memory of the simulated GPU."""

from pathlib import Path

PROGRAM = Path(__file__).with_name("programs") / "memory_figures.py"


def test_the_figures_are_true_and_leave_the_run_conclusive(project):
    project.write(PROGRAM)
    run = project.run("--gpu-device=simulated", "--gpu-cards=2xT4")
    assert list(run.outcomes.values()) == ["passed"] * 10, run.output
    assert (run.status, run.causes) == (0, [])


FULL_CARD = """
import torch
from accelerate.utils import find_executable_batch_size

@find_executable_batch_size(starting_batch_size=8)
def largest(batch_size):
    return torch.empty(batch_size, 2**30, dtype=torch.uint8, device="cuda").shape[0]

print("largest", largest())
too_large = torch.empty(2**32, device="cuda")
"""


def test_accelerate_and_the_diagnosis_know_the_error_of_a_full_card(project):
    project.write(FULL_CARD, "train.py")
    run = project.gpuenv("--device=simulated", "--cards=GTX 1650", "train.py")
    assert "largest 3" in run.output
    assert run.verdict[0] == "out-of-memory"
    assert run.verdict[1].startswith("too_large = ")


OTHER_ALLOCATORS = """
import torch
from pytest_gpuenv.simulate.errors import limit_log

with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
    torch.ones(1).cuda()
torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator("own.so", "take", "give"))
print([limit.message for limit in limit_log.met()], torch.cuda.get_allocator_backend())
"""


def test_other_allocators_are_limits_of_a_hollow_run(project):
    project.write(OTHER_ALLOCATORS, "train.py")
    project.env.update(GPUENV_HOLLOW="limited", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    output = project.gpuenv("--device=simulated", "train.py").output
    for named in "torch.cuda.MemPool", "pluggable allocator", "option backend:cudaMallocAsync":
        assert f"{named}, whose memory on the card is not modelled" in output
    assert "] cudaMallocAsync" in output
