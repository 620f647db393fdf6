"""PyTorch on the simulated GPU: what it tells, several cards, and its limits."""

import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
SIMULATED = "--gpu-device=simulated"
CLIPPING = "nn.utils.clip_grad_norm_(model.parameters(), 1)"


def test_it_tells_more_than_a_card(project):
    project.write(PROGRAMS / "mistakes.py")
    run = project.run(SIMULATED, "--gpu-cards=2")
    told = {
        name: " ".join(
            " ".join([f["cause"], f["message"], *f["evidence"], f["fix"]]) for f in test["findings"]
        )
        for name, test in run.tests.items()
    }
    lines = [line.strip() for line in (PROGRAMS / "mistakes.py").read_text("utf-8").splitlines()]
    made = {line.partition(" = ")[0]: f"made at test_it.py:{n}" for n, line in enumerate(lines, 1)}
    for name, wanted in {
        "made_in_forward": "in mul, argument 2 (shape [2]) is on cpu",
        "attribute": made["self.scale"] + " simulated: it is Model.scale, and .to() does not move",
        "list": "it is Model.more[0].weight, and .to() does not look into a plain list",
        "never_moved": "it is Sequential.0.weight, and that module was not moved",
        "numpy": "device-array-on-host",
        "second_card": "two devices, cuda:1 and cuda:0",
        "left_on_the_cpu": "cpu-fallback",
        "graph": "simulator-limit The simulated GPU cannot run a CUDA graph",
        "compiled_graph": "cannot run the CUDA graphs that torch.compile makes",
        "compiled_branch": "cannot run the trace of this code",
        "export": "cannot run a trace of tensors on a GPU",
        "kernel": "cannot run the CUDA-only operator aten::batch_norm_gather_stats",
        "load": "cannot run a check of how busy the card is",
        "script": "cannot run TorchScript that moves tensors itself",
        "token": "argument 1 (shape [2]) is on cuda:0, and holds 0 to 4",
        "label": "device-side-assert CUDA error",
        "indices": "device-side-assert CUDA error",
        "probability": "device-side-assert CUDA error",
        "index_on_the_host": "exception IndexError",
        "constant": "mixed-precision-misuse",
        "unused_scaler": "mixed-precision-misuse",
        "pinned_loader": "Keep the dataset on the host",
        "optimizer_made_early": "The optimizer's state is not on the device of its weights",
        "mismatch_in_a_closure": "Make the tensor on the device of the others",
        "runtime": "cannot run a call that needs the real CUDA runtime",
    }.items():
        assert wanted in told[f"test_{name}"]
    assert made["mask"] in told["test_made_in_forward"]
    assert run.outcomes["test_loss_on_the_cpu"] == run.outcomes["test_printing_load"] == "passed"


def test_training_on_several_cards_passes(project):
    run = project.script(PROGRAMS / "several_cards.py", "--device=simulated", "--cards=2xT4")
    assert (run.status, run.report["device"]) == (0, "simulated")


def test_hazards_that_raise_nothing_are_told_and_healthy_training_has_none(project):
    project.write(PROGRAMS / "hazards.py")
    run = project.run(SIMULATED, "--gpu-cards=T4")
    told = {
        name: [(f["cause"], f["severity"], run.line_of(f)) for f in test["findings"]][:1]
        for name, test in run.tests.items()
        if any(f["cause"] != "loss-not-falling" for f in test["findings"])
    }
    assert told == {
        "test_bypassed_scaler": [("mixed-precision-misuse", "warning", "optimizer.step()")],
        "test_clipping_while_scaled": [("mixed-precision-misuse", "warning", CLIPPING)],
        "test_bfloat16": [("unsupported-dtype-on-gpu", "warning", "return model(inputs).mean()")],
        "test_kept_graphs": [("memory-leak", "warning", "total = total + model(many).mean()")],
        "test_adam_in_float16": [("loss-not-finite", "error", "loss_of(model).backward()")],
    }
    assert "eps" in run.finding("test_adam_in_float16")["fix"]
    assert len(run.tests) == 10


def test_the_default_compiler_needs_capability_7_0(project):
    line = "torch.compile(torch.nn.ReLU())(torch.ones(1).cuda())"
    run = project.script(f"import torch\n{line}", "--device=simulated", "--cards=P100")
    assert run.verdict == ("unsupported-gpu-arch", line)


@pytest.mark.parametrize(
    ("fault", "causes"),
    [("same-card", ["ranks-share-gpu"]), ("own-visible-card", []), ("host", ["device-mismatch"])],
)
def test_nccl_needs_a_card_for_each_rank(project, fault, causes):
    project.write(PROGRAMS / "two_ranks.py", "train.py")
    assert project.gpuenv("--device=simulated", "--cards=2", "train.py", fault).causes == causes


def test_flash_attention_on_an_old_card_fails_at_the_users_line(project):
    run = project.script(PROGRAMS / "flash_attention.py", "--device=simulated", "--cards=7.5")
    assert (run.status, run.causes) == (1, ["unsupported-dtype-on-gpu"])
    assert run.verdict[1].startswith("scaled_dot_product_attention(")
    assert "needs compute capability 8.0, and the card has 7.5" in run.evidence


@pytest.mark.parametrize(
    "name",
    [
        "_C._is_any_autocast_enabled",
        "cuda._maybe_exchange_device",
        "autograd.forward_ad._current_level",
    ],
)
def test_a_private_name_that_has_moved_is_a_named_limit(project, name):
    project.env["MOVED"] = name
    project.write(PROGRAMS / "moved_private_name.py")
    run = project.run(SIMULATED)
    assert run.outcomes == {"test_on_the_host": "inconclusive", "test_on_a_card": "inconclusive"}
    for test in run.tests:
        assert name.rpartition(".")[2] in run.finding(test)["evidence"][0]


def test_the_built_in_checks_pass(project):
    run = project.run("--gpu-smoke", SIMULATED, "--gpu-frameworks=torch")
    assert list(run.outcomes.values()) == ["passed"] * 5


def test_the_autocast_policy_is_that_of_pytorchs_header():
    import torch

    from pytest_gpuenv.frameworks.torch.simulate import autocast

    header = Path(torch.__file__).with_name("include").joinpath("ATen/autocast_mode.h").read_text()
    for macro, ours in [
        ("LOWER_PRECISION_FP", autocast.CAST_TO_LOWER),
        ("FP32", autocast.CAST_TO_FLOAT32),
        ("FP32_SET_OPT_DTYPE", autocast.RETURN_FLOAT32),
        ("PROMOTE", autocast.CAST_TO_WIDEST),
    ]:
        body = re.search(rf"#define AT_FORALL_{macro}\(_\)(.*\\\n)+.*", header).group()
        theirs = set(re.findall(r" _\((\w+)", body))
        assert len(theirs) > 5
        assert theirs - ours == set()
