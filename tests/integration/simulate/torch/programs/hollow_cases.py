"""What holds in a hollow run, whose large tensors have no numbers."""

import copy
import functools
import math
import threading

import numpy
import psutil
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn
from torch.utils import checkpoint

from pytest_gpuenv.frameworks.torch.simulate.hollow.tensors import is_hollow
from pytest_gpuenv.frameworks.torch.simulate.memory import accounts
from pytest_gpuenv.simulate.errors import limit_log

MIB = 2**20


def large(rows=1024, columns=1024):
    return torch.randn(rows, columns, device="cuda", requires_grad=True)


def in_a_module(function, *inputs):
    return type("Model", (nn.Module,), {"forward": staticmethod(function)})()(*inputs)


@pytest.fixture(autouse=True)
def limits():
    """A test that expects a limit takes it from the log, and no other may be left."""
    yield limit_log
    assert not limit_log.met() + limit_log.unpatched()


def take(limits):
    found = " ".join(" ".join([each.message, *each.evidence]) for each in limits.met())
    limits.clear()
    return found


def test_large_tensors_take_no_ram():
    before = psutil.Process().memory_info().rss
    model = nn.Sequential(*(nn.Linear(8192, 8192) for _ in range(16))).cuda()  # 4 GiB
    twin = copy.deepcopy(model)
    twin(torch.ones(4096, 8192).cuda()).sum().backward()
    assert torch.cuda.memory_allocated() > 12 * 1024 * MIB
    assert psutil.Process().memory_info().rss - before < 1024 * MIB


def test_tokens_masks_and_datasets_keep_their_values():
    table = torch.arange(2.0**20).view(-1, 4)
    assert len(table[table[:, 0] < 40]) == 10
    tokens = torch.arange(2**20).cuda()
    assert int((tokens % 2 == 0).sum()) == 2**19
    assert large()[tokens[:1024] < 7].shape == (7, 1024)


def test_a_loss_passes_the_usual_checks():
    scores = large()
    loss = scores.mean()
    assert is_hollow(loss)
    assert math.isfinite(1 / loss.item())
    assert torch.isfinite(loss)
    assert torch.isfinite(scores).all()
    assert not in_a_module(lambda rows: bool(rows.isnan().any()), scores)


def test_printing_is_no_limit():
    scores = large()
    for tensor in scores, scores.mean(), scores.cpu()[0], scores.argmax(1):
        assert in_a_module(str, tensor).startswith("tensor(")


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_recurrent_layer_has_its_true_shapes(batch_first):
    def shapes(device):
        layer = nn.LSTM(256, 8, 2, batch_first=batch_first, bidirectional=True, device=device)
        rows = torch.randn(30, 20, 256, device=device, requires_grad=True)
        output, states = layer(rows)
        output.sum().backward()
        gradients = [each.grad for each in (rows, *layer.parameters())]
        return [each.shape for each in (output, *states, *gradients)], is_hollow(output)

    assert shapes("cuda") == (shapes("cpu")[0], True)


def test_a_loss_scaler_lets_the_optimizer_step():
    model, scaler = nn.Linear(1024, 1024).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.Adam(model.parameters())
    scaler.scale(model(large()).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert optimizer.state[model.weight]["step"] == 1


def test_counting_right_answers_is_no_limit():
    right = (large().argmax(1) == torch.zeros(1024, device="cuda")).sum().item()
    assert (large() * right).shape == (1024, 1024)


def test_an_evaluation_between_steps_is_no_limit():
    model = nn.Linear(1024, 1024).cuda()
    with torch.no_grad():
        (model(large()).argmax(1) == 3).sum().item()
    model(large()).sum().backward()


def test_a_causal_mask_and_true_lengths_are_no_limit():
    layer = nn.TransformerEncoderLayer(64, 4, device="cuda", batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(512, "cuda")
    rows = nn.TransformerEncoder(layer, 1)(large(1024, 64).view(2, 512, 64), mask)
    packed = rnn.pack_padded_sequence(rows, [12, 5], batch_first=True)
    assert rnn.pad_packed_sequence(nn.GRU(64, 8).cuda()(packed)[0])[1].tolist() == [12, 5]


@pytest.mark.parametrize(
    ("select", "operator"),
    [
        (lambda rows: rows[rows > 0], "index"),
        (lambda rows: rows.masked_select(rows != 0), "masked_select"),
        (lambda rows: torch.where(rows.argmax(1) == 3), "nonzero"),
        (lambda rows: rows.argmax(1).unique(), "unique"),
        (lambda rows: rows.cpu()[:2, 0].clone().nonzero(), "nonzero"),
    ],
)
def test_a_shape_that_depends_on_numbers_is_a_limit(limits, select, operator):
    select(large())
    assert operator in take(limits)


@pytest.mark.parametrize(
    "route",
    [
        lambda rows: bool((rows.argmax(1) == 3).any()),
        lambda rows: rows.topk(2).indices.sum(0).tolist(),
        lambda rows: rows.argmax(1).cpu().numpy(),
        lambda rows: bool(rows.mean() > 0.9),
    ],
)
def test_a_model_that_routes_by_numbers_is_a_limit(limits, route):
    in_a_module(route, large())
    assert "steered by numbers" in take(limits)


def test_a_loop_that_ends_on_a_token_is_a_limit(limits):
    bool((large().argmax(1) == 2).all())
    assert "branches on an index" in take(limits)


def test_assertions_and_thresholds_are_no_limit():
    def check(rows):
        assert (rows >= 0).all()
        if (rows.argmax(1) < 0).any():
            raise ValueError

    in_a_module(check, large())
    assert large().mean() < 0.9


@pytest.mark.parametrize("is_before_training", [True, False])
def test_samples_that_the_host_chose_by_results_are_a_limit(limits, is_before_training):
    model = nn.Linear(1024, 1024).cuda()
    for _ in range(2):
        scores = model(large())
        scores[0].tolist()
        (model(large()) if is_before_training else scores).sum().backward()
        scores[0].tolist()
    assert ("trains on what may follow" in take(limits)) is is_before_training


def test_numbers_that_a_library_read_and_returned_are_a_limit(limits):
    model = nn.Linear(1024, 1024).cuda()
    numpy.median(model(large()).detach().cpu())
    model(large()).sum().backward()
    assert "trains on what may follow" in take(limits)


def test_a_length_that_is_read_from_a_batch_is_a_limit(limits):
    model = nn.Linear(1024, 1024).cuda()
    model(large()).sum().backward()
    frames = torch.ones(1024, 1024).cuda()
    for _ in range(1 + int((frames != 0).sum(1).max())):
        model(frames)
    assert "trains on what may follow" in take(limits)


def test_a_count_that_sizes_a_tensor_is_a_limit(limits):
    rows = large()
    rows[: (rows[:, 0] > 0).sum().item()].relu()
    assert "a count read as 0" in take(limits)


def test_a_wrong_shape_raises_the_real_error():
    with pytest.raises(RuntimeError, match="mat1 and mat2 shapes cannot be multiplied"):
        large(1024, 512) @ large()


def test_out_and_resize_grow_a_tensor():
    before, result = torch.cuda.memory_allocated(), torch.empty(0, device="cuda")
    torch.add(large().detach(), 1, out=result)
    assert (result.shape, is_hollow(result)) == ((1024, 1024), True)
    assert result.resize_(4096, 1024).shape == (4096, 1024)
    assert torch.cuda.memory_allocated() - before == pytest.approx(16 * MIB, abs=MIB)


def test_other_threads_and_inference_mode_are_hollow_too():
    found = []

    def infer():
        with torch.inference_mode():
            found.append(is_hollow(functional.dropout(nn.Linear(1024, 8).cuda()(large()))))

    thread = threading.Thread(target=infer)
    thread.start()
    thread.join()
    assert found == [True]


def test_a_subclass_and_a_transform_are_hollow_too():
    image = large().as_subclass(type("Image", (torch.Tensor,), {}))
    before = psutil.Process().memory_info().rss
    kept = [image.repeat(16, 16), torch.func.vmap(lambda row: row.repeat(256))(large())]
    assert all(map(is_hollow, kept))
    assert psutil.Process().memory_info().rss - before < 256 * MIB


def test_selective_checkpointing_keeps_what_it_is_told_to():
    def kept(saved):
        contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, saved)
        before = torch.cuda.memory_allocated()
        result = checkpoint.checkpoint(
            lambda: (rows @ rows).sin().cos(), use_reentrant=False, context_fn=contexts
        )
        size = torch.cuda.memory_allocated() - before
        result.sum().backward()
        return size

    rows = large()
    kept([])  # cuBLAS takes its workspaces.
    assert (kept([]), kept([torch.ops.aten.mm.default])) == (4 * MIB, 8 * MIB)


def test_the_peak_is_divided_among_its_parts():
    frozen = nn.Linear(2**15, 2**16, bias=False, device="cuda").requires_grad_(False)  # 8 GiB
    trained = nn.Linear(2**16, 2**14, bias=False, device="cuda")  # 4 GiB
    optimizer = torch.optim.Adam(trained.parameters(), fused=True)
    for _ in range(2):
        trained(frozen(torch.ones(2**12, 2**15, device="cuda"))).sum().backward()
        optimizer.step()
    peak = accounts.peak()
    parts = {name: round(size / 2**30) for name, size in peak.makeup.parts.items()}
    # The second gradient is an activation until it has been added to the first.
    assert parts == {
        "weights": 12,
        "gradients": 4,
        "optimizer": 8,
        "activations": 5,
        "workspaces": 0,
    }
    assert sum(peak.makeup.parts.values()) == peak.allocated <= peak.makeup.needed <= peak.reserved
