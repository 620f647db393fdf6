"""The tensors that CUDA's kernels allocate and free again, unseen by their callers.

Each function gets an operator's result and its positional arguments, and returns sizes in bytes.
"""

import functools
import math
import operator
from typing import Any, Callable, Dict, List

import torch

from pytest_gpuenv.core.cards import MULTIPROCESSORS

from .workspaces import PRODUCTS, product_dtypes

Temporaries = Callable[..., List[int]]
_HALVES = torch.float16, torch.bfloat16
_MOST_UNSORTED, _MAXIMUM_OF_BAG = 3072, 2
_LEAST_SHARED = 2**14  # A smaller sum needs too little room to be worth the time of finding out.
_MOST_SORTED_IN_PLACE = 4096


def _copies(*tensors: Any) -> List[int]:
    """Return the sizes of the contiguous copies that a kernel makes."""
    return [each.nbytes for each in tensors if not each.is_contiguous()]


def _suits_cublas(matrix: Any) -> bool:
    if matrix.is_contiguous():
        return True
    (rows, columns), (row_stride, column_stride) = matrix.shape[-2:], matrix.stride()[-2:]
    by_rows = (column_stride == 1 or columns == 1) and (row_stride >= columns or rows == 1)
    by_columns = (row_stride == 1 or rows == 1) and (column_stride >= rows or columns == 1)
    return by_rows or by_columns


def _product(_: Any, *args: Any) -> List[int]:
    factors = [each for each in args[-2:] if torch.is_tensor(each)]
    product_dtypes.update(each.dtype for each in factors)
    return [each.nbytes for each in factors if each.dim() > 1 and not _suits_cublas(each)]


def _convolution_copies(weight: Any, *images: Any) -> List[int]:
    """cuDNN takes all its tensors in one format, which is channels-last if any has that."""
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(weight.dim())
    tensors = [*images, weight]
    if last and any(
        not t.is_contiguous() and t.is_contiguous(memory_format=last) for t in tensors[-2:]
    ):
        return [each.nbytes for each in tensors if not each.is_contiguous(memory_format=last)]
    return _copies(*tensors)


def _convolution(_: Any, image: Any, weight: Any, *rest: Any) -> List[int]:
    product_dtypes.add(weight.dtype)
    return _convolution_copies(weight, image)


def _convolution_backward(_: Any, gradient: Any, image: Any, weight: Any, *rest: Any) -> List[int]:
    return _convolution_copies(weight, gradient, image)


def _softmax_backward(_: Any, gradient: Any, output: Any, *rest: Any) -> List[int]:
    return [output.nbytes]  # SoftMax.cu multiplies the two first.


def _embedding_backward(_: Any, gradient: Any, indices: Any, rows: int, *rest: Any) -> List[int]:
    sums = _sums_of_rows(gradient, indices, rows) if indices.numel() > _MOST_UNSORTED else []
    return [*_copies(gradient, indices), *sums]


def _bag_backward(_: Any, gradient: Any, indices: Any, *rest: Any) -> List[int]:
    rows, _, mode = rest[4:7]
    return [] if mode == _MAXIMUM_OF_BAG else _sums_of_rows(gradient, indices, rows)


def _sums_of_rows(gradient: Any, indices: Any, rows: int) -> List[int]:
    """Follow EmbeddingBackwardKernel.cu, which sorts the indices and sums ten rows at a time."""
    count = indices.numel()
    sums = (count // 10 + min(count, rows)) * gradient.size(-1) * max(gradient.itemsize, 4)
    return [*[indices.nbytes] * 4, sums]


def _reduction(per_sum: int, tensor: Any, dimensions: Any) -> List[int]:
    """Follow `setReduceConfig` in Reduce.cuh, for the sums of long columns, such as of a bias.

    Several blocks then share each column, and each needs room for its partial sums.
    """
    dimensions = [dimensions] if isinstance(dimensions, int) else dimensions
    if tensor.numel() < _LEAST_SHARED or not (dimensions and isinstance(dimensions, list)):
        return []
    reduced = {each % tensor.dim() for each in dimensions}
    innermost = min(range(tensor.dim()), key=lambda d: (tensor.size(d) == 1, tensor.stride(d)))
    length = functools.reduce(operator.mul, map(tensor.size, reduced))
    columns = tensor.numel() // length
    vector = next(each for each in (4, 2, 1) if columns % each == 0)
    width = min(32, 1 << (columns // vector).bit_length() - 1)
    threads = 512 // vector
    per_thread = math.ceil(length / (threads // width))
    grid, room = math.ceil(columns / vector / width), MULTIPROCESSORS * 2048 // threads
    if innermost in reduced or per_thread < 256 or grid > room:
        return []
    blocks = max(
        min(math.ceil(room / grid), math.ceil(per_thread / 16)), math.ceil(per_thread / 256)
    )
    return [max(tensor.itemsize, per_sum) * columns * blocks * width * vector] if blocks > 1 else []


def _reducing(per_sum: int, dimensions_at: int = 1) -> Temporaries:
    return lambda _, *args: _reduction(per_sum, args[0], (*args, None, None)[dimensions_at])


def _cast_of_input(result: Any, tensor: Any, *rest: Any) -> List[int]:
    """The input is first copied in the result's dtype, such as int64 for a sum of booleans."""
    return [tensor.numel() * result.itemsize] if result.dtype != tensor.dtype else []


def _sum(result: Any, tensor: Any, *rest: Any) -> List[int]:
    casts_as_it_reads = result.dtype == torch.float32 and tensor.dtype in _HALVES
    cast = [] if casts_as_it_reads else _cast_of_input(result, tensor)
    return [*cast, *_reduction(4, tensor, rest[0] if rest else None)]


def _distances_backward(_: Any, gradient: Any, rows: Any, *rest: Any) -> List[int]:
    """The kernel writes the gradient of every pair's every coordinate, and then sums them."""
    is_condensed = gradient.dim() == 1  # `pdist` has each pair once.
    return [gradient.nbytes * rows.size(-1) * (1 + is_condensed)]


def _median(_: Any, tensor: Any, *dimension: Any) -> List[int]:
    return [] if dimension else [33 * tensor.numel()]  # The median of all elements sorts them.


def _for_each_element(size: int, position: int = 0) -> Temporaries:
    """Return the rule of a kernel that takes `size` bytes for each element of one argument."""
    return lambda _, *args: [args[position].numel() * size]


def _sort(_: Any, tensor: Any, dimension: int = -1, *rest: Any) -> List[int]:
    """Short rows are sorted in place. A radix sort takes two buffers of values and positions."""
    is_long = tensor.dim() and tensor.size(dimension) > _MOST_SORTED_IN_PLACE
    return [tensor.numel() * (tensor.itemsize + 12)] * 2 if is_long else []


def _index_put(
    _: Any, tensor: Any, indices: Any, values: Any, adds: bool = False, *rest: Any
) -> List[int]:
    """To add the values of equal indices, CUDA sorts the indices."""
    positions = (each for each in indices if each is not None and each.dtype != torch.bool)
    return [8 * max(map(torch.numel, positions), default=0)] * 6 if adds else []


def _roll(_: Any, tensor: Any, shifts: Any, *rest: Any) -> List[int]:
    return [tensor.nbytes] if len(shifts) > 1 else []  # It rolls one dimension at a time.


def _columns(result: Any, tensor: Any, *rest: Any) -> List[int]:
    """The result of `fold` or `unfold` starts at the size of the input, and is then resized."""
    return [*_copies(tensor), tensor.nbytes if result.nbytes > tensor.nbytes else 0]


def _copies_of_first(count: int) -> Temporaries:
    return lambda _, *args: _copies(*args[:count])


def _mean_of_elements(
    _: Any, tensor: Any, target: Any, reduction: int = 1, *rest: Any
) -> List[int]:
    return [tensor.nbytes] if reduction else []


def _for(operators: str, temporaries: Temporaries) -> Dict[str, Temporaries]:
    return dict.fromkeys(operators.split(), temporaries)


TEMPORARIES = {
    **dict.fromkeys(PRODUCTS, _product),
    **_for("convolution", _convolution),
    **_for("convolution_backward", _convolution_backward),
    **_for("_softmax_backward_data", _softmax_backward),
    **_for("embedding_dense_backward", _embedding_backward),
    **_for("_embedding_bag_backward _embedding_bag_dense_backward", _bag_backward),
    **_for("sum nansum mean prod", _sum),
    **_for("cumsum cumprod", _cast_of_input),
    **_for("amax amin", _reducing(4)),
    **_for("_cdist_backward _pdist_backward", _distances_backward),
    **_for("count_nonzero", _for_each_element(9)),
    **_for("multinomial", _for_each_element(4)),
    **_for("_ctc_loss_backward", _for_each_element(8, position=6)),
    **_for("masked_scatter masked_scatter_", _for_each_element(8)),
    **_for("median nanmedian", _median),
    **_for("randperm", lambda result, *_: [5 * result.nbytes]),
    **_for("linalg_vector_norm", _reducing(4, dimensions_at=2)),
    **_for("var std var_mean std_mean max min argmax argmin", _reducing(16)),
    **_for("sort", _sort),
    **_for("index_put index_put_ _index_put_impl_", _index_put),
    **_for("roll", _roll),
    **_for("im2col col2im", _columns),
    **_for("_fft_c2r native_group_norm", _copies_of_first(1)),
    **_for("mse_loss smooth_l1_loss huber_loss", _mean_of_elements),
    **_for("_softmax _log_softmax native_layer_norm nll_loss_forward", _copies_of_first(1)),
    **_for("_log_softmax_backward_data", _copies_of_first(2)),
    **_for("native_layer_norm_backward native_group_norm_backward", _copies_of_first(2)),
}
