"""Keeps the host's memory between steps, as PyTorch's allocator keeps a card's."""

import torch

# glibc adapts to blocks of up to 32 MiB.
_LARGE_BLOCK = 31 * 1024**2


def install() -> None:
    """Free one large block, whose pages are never touched.

    glibc then keeps up to twice that much when it is freed (see M_MMAP_THRESHOLD in mallopt(3)).
    Otherwise the temporaries of CUDA's optimizers and kernels are paged in anew at every step.
    """
    torch.empty(_LARGE_BLOCK, dtype=torch.uint8)
