"""What `torch.cuda` says of memory on two T4s. The figures are those of PyTorch's own allocator."""

import contextlib
import os

import pytest
import torch
from torch import cuda

MIB = 1024**2
TOTAL, CONTEXT = 14909 * MIB, 200 * MIB


def on_card(mib, device="cuda"):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device=device)


def test_settings_count_until_cuda_starts():
    assert (cuda.memory_allocated(), cuda.max_memory_reserved(), cuda.memory_stats()) == (0, 0, {})
    cuda.empty_cache()
    assert not cuda.is_initialized()
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    cuda.current_device()
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:False"
    on_card(30)
    assert cuda.memory_reserved() == 40 * MIB
    cuda.memory._set_allocator_settings("expandable_segments:False")
    cuda.empty_cache()
    on_card(30)
    assert cuda.memory_reserved() == 30 * MIB
    with pytest.raises(ValueError, match="Expected 'True' or 'False'"):
        cuda.memory._set_allocator_settings("expandable_segments:true")


@pytest.fixture
def empty():
    cuda.empty_cache()
    for card in 0, 1:
        cuda.reset_peak_memory_stats(card)
        cuda.reset_accumulated_memory_stats(card)


def test_each_card_has_its_own_figures(empty):
    kept = on_card(3), on_card(0.5, "cuda:1")
    on_card(50)
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (3 * MIB, 53 * MIB)
    assert cuda.memory_reserved() == cuda.max_memory_reserved(device="cuda:0") == 70 * MIB
    assert (cuda.memory_allocated(1), cuda.memory_reserved(kept[1].device)) == (MIB // 2, 2 * MIB)
    assert cuda.mem_get_info() == (TOTAL - CONTEXT - 70 * MIB, TOTAL)
    assert cuda.get_device_properties(0).total_memory == TOTAL
    cuda.empty_cache()
    assert (cuda.memory_reserved(), cuda.max_memory_reserved()) == (20 * MIB, 70 * MIB)
    with pytest.warns(FutureWarning):
        cuda.reset_max_memory_allocated()
    assert (cuda.max_memory_allocated(), cuda.max_memory_reserved()) == (3 * MIB, 20 * MIB)
    with pytest.raises(ValueError, match="Expected a cuda device"):
        cuda.memory_allocated("cpu")


def test_statistics_and_their_summary(empty):
    _kept = on_card(3)
    on_card(50)
    stats = cuda.memory_stats()
    assert stats["allocated_bytes.large_pool.freed"] == 50 * MIB
    assert stats["inactive_split_bytes.all.current"] == 17 * MIB
    assert cuda.memory_stats_as_nested_dict(0)["segment"]["all"]["current"] == 2
    assert "| Allocated memory      |   3072 KiB |  54272 KiB |" in cuda.memory_summary()


def test_a_fraction_of_one_card_runs_out(empty):
    cuda.set_per_process_memory_fraction(0.01, 1)
    cuda.memory._set_allocator_settings("")
    on_card(200)
    with pytest.raises(cuda.OutOfMemoryError, match=r"200.00 MiB. GPU 1 .* 149.09 MiB allowed"):
        on_card(200, "cuda:1")
    assert cuda.memory_stats(1)["num_ooms"] == 1
    if hasattr(cuda, "get_per_process_memory_fraction"):
        fractions = [cuda.get_per_process_memory_fraction(card) for card in (0, 1)]
        assert fractions == pytest.approx([1.0, 0.01])
    for fraction, error in (1, TypeError), (1.5, ValueError):
        with pytest.raises(error):
            cuda.set_per_process_memory_fraction(fraction)
    cuda.set_per_process_memory_fraction(1.0, 1)


@pytest.mark.parametrize(("mib", "count"), [(7, 2 * 735), (11, 1225), (1000, 14)])
def test_the_very_request_that_fills_the_card_fails(empty, mib, count):
    kept = []
    with contextlib.suppress(cuda.OutOfMemoryError):
        while len(kept) < 2 * count:
            kept.append(torch.empty_like(kept[0]) if kept else on_card(mib))
    assert len(kept) == count


def test_newer_names_give_the_same(empty):
    _kept = on_card(3)
    if hasattr(cuda, "device_memory_used"):
        assert cuda.device_memory_used() == CONTEXT + 20 * MIB
    accelerator = getattr(torch, "accelerator", None)
    if hasattr(accelerator, "memory_stats"):
        assert accelerator.memory_stats(0)["reserved_bytes.all.peak"] == 20 * MIB
        on_card(50)
        accelerator.empty_cache()
        accelerator.reset_peak_memory_stats()
        assert accelerator.max_memory_allocated() == accelerator.memory_allocated(0) == 3 * MIB
        assert accelerator.max_memory_reserved() == 20 * MIB
    if hasattr(accelerator, "get_memory_info"):
        assert accelerator.get_memory_info() == cuda.mem_get_info()


@pytest.mark.gpu(memory="16GB")
def test_a_need_is_judged_as_on_the_real_card_whose_total_is_15_gib():
    assert cuda.mem_get_info()[1] < 16e9


def test_a_pool_is_counted_with_the_rest(empty):
    assert cuda.get_allocator_backend() == "native"
    with cuda.use_mem_pool(cuda.MemPool()):
        _kept = on_card(3)
    assert cuda.memory_allocated() == 3 * MIB
