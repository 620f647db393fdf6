"""Writes the peak of each layer's forward and backward pass, as JSON, to the file that is named."""

import json
import sys
from pathlib import Path

import torch
from torch.nn import functional as nn

ROWS, IMAGES, VOLUMES = (2048, 4096), (16, 32, 128, 128), (4, 16, 32, 64, 64)
MATRICES = 128, 256, 256
ACTIVATIONS = "glu mish softplus logsigmoid hardswish selu"
LOSSES = """mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss poisson_nll_loss
    binary_cross_entropy binary_cross_entropy_with_logits multilabel_soft_margin_loss"""


def weights(*shape, **options):
    return torch.randn(shape, device="cuda", requires_grad=True, **options)


def data(*shape):
    return torch.rand(shape, device="cuda")


def indices(*shape):
    return torch.zeros(shape, dtype=torch.long, device="cuda")


def last(images):
    return images.contiguous(memory_format=torch.channels_last)


def ctc(x):
    return nn.ctc_loss(x.log_softmax(-1), indices(32, 200) + 1, [800] * 32, [200] * 32)


def against_data(loss):
    return lambda x: loss(x, data(*ROWS))


def resized(mode, **options):
    return lambda x: nn.interpolate(x, scale_factor=2, mode=mode, **options)


OF_ROWS = {
    "where, two dtypes": lambda x: torch.where(x > 0, x, x.double()),
    "where, a number": lambda x: torch.where(x > 0, x, 0.0),
    "add, two dtypes": lambda x: x + x.half(),
    "cat, two dtypes": lambda x: torch.cat([x, x.half()]),
    "cat of transposes": lambda x: torch.cat([x.t(), x.t()]),
    "masked_fill": lambda x: x.masked_fill(x > 0, 0),
    "masked_scatter": lambda x: x.detach().masked_scatter(x > 0, x.detach()),
    "clamp": lambda x: x.clamp(0, 1),
    "lerp": lambda x: x.lerp(x, 0.5),
    "pow": lambda x: x**x,
    "tril": torch.tril,
    "flip": lambda x: x.flip(1),
    "repeat": lambda x: x.repeat(2, 1),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 0),
    "unfold of rows": lambda x: x.unfold(1, 16, 4) * 2,
    "gather": lambda x: x.gather(1, indices(*ROWS)),
    "index_select": lambda x: x.index_select(0, indices(4096)),
    "index": lambda x: x[indices(4096)],
    "index by two": lambda x: x[indices(*ROWS), indices(*ROWS)],
    "index_add": lambda x: data(100, 4096).index_add(0, indices(2048), x),
    "index_copy": lambda x: data(*ROWS).index_copy(0, indices(2048), x),
    "scatter": lambda x: x.scatter(1, indices(*ROWS), x),
    "scatter_add": lambda x: x.scatter_add(1, indices(*ROWS), x),
    "scatter_reduce, mean": lambda x: x.scatter_reduce(1, indices(*ROWS), x, "mean"),
    "scatter_reduce, amax": lambda x: x.scatter_reduce(1, indices(*ROWS), x, "amax"),
    "sum of booleans": lambda x: (x > 0).sum(1),
    "sum in float64": lambda x: x.sum(dtype=torch.float64),
    "count_nonzero": lambda x: x.count_nonzero(1),
    "cumsum": lambda x: x.cumsum(0),
    "cumsum of a transpose": lambda x: x.t().cumsum(0),
    "cummax": lambda x: x.cummax(1).values,
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "std": lambda x: x.std(0),
    "norm": lambda x: x.norm(dim=1),
    "amax": lambda x: x.amax(1),
    "max": lambda x: x.max(),
    "median": lambda x: x.detach().median(),
    "median of rows": lambda x: x.median(1).values,
    "kthvalue": lambda x: x.kthvalue(5).values,
    "topk": lambda x: x.topk(100).values,
    "topk of half": lambda x: x.topk(2048).values,
    "sort": lambda x: x.sort().values,
    "sort of columns": lambda x: x.sort(0).values,
    "sort of all": lambda x: x.flatten().sort().values,
    "searchsorted": lambda x: torch.searchsorted(x.detach(), x.detach()),
    "multinomial": lambda x: torch.multinomial(x.detach(), 1),
    "one_hot": lambda x: nn.one_hot(indices(2048), 4096),
    "normalize": nn.normalize,
    "cosine_similarity": lambda x: nn.cosine_similarity(x, x),
    "softmax of columns": lambda x: x.softmax(0),
    "gumbel_softmax": lambda x: nn.gumbel_softmax(x, hard=True),
    "prelu": lambda x: nn.prelu(x, weights(4096)),
    "rrelu": lambda x: nn.rrelu(x, training=True),
    **{name: getattr(nn, name) for name in ACTIVATIONS.split()},
    "alpha_dropout": lambda x: nn.alpha_dropout(x, training=True),
    "layer_norm": lambda x: nn.layer_norm(x, [4096], weights(4096), weights(4096)),
    "rms_norm": lambda x: nn.rms_norm(x, [4096], weights(4096)),
    "bilinear": lambda x: nn.bilinear(x[:, :256], x[:, :256], weights(8, 256, 256)),
    "cross_entropy, smoothed": lambda x: nn.cross_entropy(x, indices(2048), label_smoothing=0.1),
    "cross_entropy, soft": lambda x: nn.cross_entropy(x, data(*ROWS)),
    "kl_div": lambda x: nn.kl_div(x, data(*ROWS), reduction="batchmean"),
    "multi_margin_loss": lambda x: nn.multi_margin_loss(x, indices(2048)),
    "triplet_margin_loss": lambda x: nn.triplet_margin_loss(x, x, x),
    **{name: against_data(getattr(nn, name)) for name in LOSSES.split()},
}
OF_IMAGES = {
    **{mode: resized(mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")},
    "bilinear resizing, antialiased": resized("bilinear", antialias=True),
    "bilinear resizing, channels last": lambda x: resized("bilinear")(last(x)),
    "nearest, channels last": lambda x: resized("nearest")(last(x)),
    "bilinear resizing, few channels": lambda x: resized("bilinear")(x.view(128, 4, 128, 128)),
    "grid_sample": lambda x: nn.grid_sample(x, weights(16, 128, 128, 2), align_corners=False),
    "max_pool2d": lambda x: nn.max_pool2d(x, 3, 1),
    "max_pool2d, channels last": lambda x: nn.max_pool2d(last(x), 3, 1),
    "max_unpool2d": lambda x: nn.max_unpool2d(x, indices(*IMAGES), 2),
    "avg_pool2d": lambda x: nn.avg_pool2d(x, 3, 1),
    "adaptive_avg_pool2d": lambda x: nn.adaptive_avg_pool2d(x, 100),
    "adaptive_max_pool2d": lambda x: nn.adaptive_max_pool2d(x, 100),
    "pixel_shuffle": lambda x: nn.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: nn.pixel_unshuffle(x, 2),
    "channel_shuffle": lambda x: nn.channel_shuffle(x, 2),
    **{
        f"padding, {mode}": lambda x, mode=mode: nn.pad(x, [2] * 4, mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "unfold": lambda x: nn.unfold(x, 2),
    "fold": lambda x: nn.fold(x.flatten(2), 129, 2),
    "instance_norm": nn.instance_norm,
    "group_norm": lambda x: nn.group_norm(x, 8, weights(32), weights(32)),
    "group_norm, channels last": lambda x: nn.group_norm(last(x), 8, weights(32), weights(32)),
    "batch_norm": lambda x: nn.batch_norm(x, None, None, weights(32), weights(32), True),
    "local_response_norm": lambda x: nn.local_response_norm(x, 3),
    "dropout2d": nn.dropout2d,
    "depthwise convolution": lambda x: nn.conv2d(x, weights(32, 1, 3, 3), groups=32),
    "transposed convolution": lambda x: nn.conv_transpose2d(x, weights(32, 32, 2, 2), stride=2),
    "cross_entropy of pixels": lambda x: nn.cross_entropy(x, indices(16, 128, 128)),
}
OF_VOLUMES = {
    "trilinear": resized("trilinear"),
    "nearest, in volumes": resized("nearest"),
    "max_pool3d": lambda x: nn.max_pool3d(x, 3, 1),
    "avg_pool3d": lambda x: nn.avg_pool3d(x, 3, 1),
    "conv3d": lambda x: nn.conv3d(x, weights(16, 16, 3, 3, 3)),
}
OF_MATRICES = {
    "einsum": lambda x: torch.einsum("bij,bkj->kib", x, x),
    "broadcast matmul": lambda x: x[:8, None] @ x[None, :16],
    "cdist": lambda x: torch.cdist(x, x),
    "cdist, p=1": lambda x: torch.cdist(x[0], x[0], p=1),
    "pdist": lambda x: nn.pdist(x[0]),
    "linear resizing": resized("linear"),
    "max_pool1d": lambda x: nn.max_pool1d(x, 3, 1),
    "conv1d": lambda x: nn.conv1d(x, weights(256, 256, 3)),
    "diag_embed": lambda x: x[:, 0].diag_embed(),
}
CASES = [
    (ROWS, OF_ROWS),
    (IMAGES, OF_IMAGES),
    (VOLUMES, OF_VOLUMES),
    (MATRICES, OF_MATRICES),
    ((800, 32, 100), {"ctc_loss": ctc}),
]


def peak_of(layer, shape):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = layer(weights(*shape))
    if result.requires_grad:
        result.backward(torch.empty_like(result))
    return torch.cuda.max_memory_allocated() - before


peak_of(lambda x: nn.linear(x, x, x[0]), (8, 8))  # cuBLAS takes its workspaces.
peaks = {name: peak_of(layer, shape) for shape, layers in CASES for name, layer in layers.items()}
Path(sys.argv[1]).write_text(json.dumps(peaks))
