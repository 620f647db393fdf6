FRAMEWORK = "torch"
TRAIN = """
    import pytest, torch
    from torch import nn

    def train(device, prepare=lambda model: model, amp=False, **adam):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)).to(device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, **adam)
        forward, scaler = prepare(model), torch.amp.GradScaler(enabled=amp)
        inputs = torch.randn(128, 64, device=device)
        for _ in range(20):
            with torch.autocast("cuda", enabled=amp):
                loss = (forward(inputs) - 1).pow(2).mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
"""


def test_the_built_in_checks(on_card):
    run = on_card("", checks=True)
    assert (run.status, run.report["device"]) == (0, "real")
    assert list(run.outcomes.values()) == ["passed"] * 5
    assert set(run.tests["training"]["operations"]) == {"gpu:0"}


def test_training_passes_on_the_card_and_fails_beside_it(on_card):
    run = on_card(f"""{TRAIN}
    pytestmark = pytest.mark.smoke_train(min_steps=10, loss_falls=True)
    def test_plain(): train("cuda")
    def test_mixed_precision(): train("cuda", amp=True)
    def test_fused(): train("cuda", amp=True, fused=True)
    def test_compiled(): train("cuda", torch.compile)
    def test_on_cpu(): torch.ones(1, device="cuda"); train("cpu")
    """)
    assert list(run.outcomes.values()) == ["passed"] * 4 + ["failed"]
    assert run.causes == ["cpu-fallback"]


def test_cudnn_and_attention_kernels_are_seen(on_card):
    run = on_card(f"""{TRAIN}
    @pytest.mark.gpu_placement(min_share=1)
    @pytest.mark.parametrize("layer", [
        nn.Conv1d(4, 4, 3), nn.LSTM(64, 64), nn.GRU(64, 64),
        lambda x: nn.functional.scaled_dot_product_attention(x[None], x[None], x[None]),
    ])
    def test_layer(layer, gpu_device):
        if isinstance(layer, nn.Module):
            layer.to(gpu_device.torch, torch.half)
        layer(torch.ones(2, 4, 64, device=gpu_device.torch, dtype=torch.half))
    """)
    assert list(run.outcomes.values()) == ["passed"] * 4


def test_a_device_side_assert_does_not_spoil_the_next_test(on_card):
    run = on_card(f"""{TRAIN}
    pytestmark = pytest.mark.smoke_train
    def test_out_of_range():
        nn.Embedding(2, 2).cuda()(torch.tensor([5], device="cuda")).sum().item()
    def test_after(): train("cuda")
    """)
    assert (run.causes, run.outcomes["test_after"]) == (["device-side-assert"], "passed")


def test_a_hidden_card(on_card, project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    assert on_card("", checks=True).causes == ["gpu-hidden"]
