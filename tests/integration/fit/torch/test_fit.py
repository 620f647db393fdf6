import json
import signal
from pathlib import Path

import jsonschema
import pytest
from support.notebooks import notebook
from support.project import PACKAGE, read_until

GIB = 2**30
SCHEMA = json.loads((PACKAGE / "core/report.schema.json").read_text("utf-8"))
WEIGHTS = 4 * (4096 * 4096 + 4096 + 4096 + 1)
TOO_LARGE = 32768
slow = pytest.mark.slow


@pytest.fixture
def start(project):
    project.write(Path(__file__).with_name("programs") / "jobs.py", "jobs.py")
    command = [project.python, "-m", "pytest_gpuenv", "fit", "--report=report.json"]
    return lambda *words: project.spawn([*command, *map(str, words)])


@pytest.fixture
def fit(project, start):
    def run(*words):
        finished = project.finish(start(*words))
        jsonschema.validate(finished.report, SCHEMA)
        return finished

    return run


@pytest.fixture
def on_t4(fit):
    return lambda *arguments: fit("--gpu=T4", "jobs.py", *arguments)


def test_a_job_that_fits_is_broken_down(on_t4):
    run = on_t4("train", 4096)
    memory, fit = run.report["memory"], run.report["fit"]
    assert (run.status, run.report["steps"], run.report["findings"]) == (0, 3, [])
    assert 4 * GIB < memory["peak_allocated"] <= memory["peak_reserved"] < 6 * GIB
    assert 14 * GIB < memory["capacity"] < 15 * GIB
    parts, cache = fit["breakdown"]["parts"], fit["breakdown"]["cache"]
    assert parts["weights"] == pytest.approx(WEIGHTS, rel=0.001)
    assert parts["optimizer"] == pytest.approx(2 * WEIGHTS, rel=0.001)
    assert sum(parts.values()) == memory["peak_allocated"] == fit["needed"] - cache - fit["context"]
    assert "loss = model(rows).mean()" in run.output
    assert "losses and metrics mean nothing" in run.output
    assert run.output.splitlines()[-1].startswith("gpuenv: fits on T4: it needs 5.")


@slow
def test_a_job_that_does_not_fit_gets_its_line_its_whole_need_and_a_batch_that_does(on_t4):
    run = on_t4("train", TOO_LARGE)
    assert (run.status, run.verdict) == (1, ("out-of-memory", "loss = model(rows).mean()"))
    assert 32 * GIB < run.report["memory"]["peak_allocated"] < 33 * GIB
    assert "accumulate gradients over 4 batches" in run.finding()["fix"]
    assert "would do are: RTX A6000" in run.finding()["fix"]
    assert "stepped with" not in run.output  # Only the second run steps, and it is quiet.


@slow
def test_training_on_the_cpu_does_not_fit_for_that(on_t4):
    run = on_t4("on_the_cpu")
    assert (run.causes, run.report["fit"]["verdict"]) == (["cpu-fallback"], "unknown")


@slow
def test_a_job_that_nearly_fills_the_card_is_too_close(on_t4):
    run = on_t4("train", 11200)
    assert (run.status, run.finding()["cause"]) == (3, "too-close-to-call")


@slow
def test_a_loaders_workers_do_not_count_as_users_of_the_card(on_t4):
    assert on_t4("with_workers", 6000).status == 0


@slow
def test_a_scripts_own_limit_counts(on_t4):
    run = on_t4("within_a_quarter", 6000)
    assert (run.status, run.causes) == (1, ["out-of-memory"])
    assert "limits itself to 3.64 GiB" in run.finding()["message"]


@slow
def test_one_step_shows_no_peak(on_t4):
    run = on_t4("one_step")
    assert (run.status, "after one step" in run.finding()["message"]) == (3, True)


@slow
def test_inference_must_be_declared(fit, on_t4):
    assert on_t4("inference").causes == ["no-steps"]
    assert fit("--gpu=T4", "--min-steps=0", "jobs.py", "inference").status == 0


@slow
def test_a_script_that_uses_no_card_does_not_fit_for_that(project, fit):
    project.write("import torch", "idle.py")
    assert fit("--gpu=T4", "--min-steps=0", "idle.py").status == 3


@slow
def test_a_script_that_recovers_is_judged_by_what_it_did_then(on_t4):
    run = on_t4("halves_its_batch", 20000)
    assert (run.status, run.finding()["severity"]) == (0, "warning")
    assert "ran out of memory once" in run.finding()["message"]
    assert 9 * GIB < run.report["memory"]["peak_allocated"] < 11 * GIB


@slow
def test_a_script_that_skips_every_batch_does_not_fit(on_t4):
    assert on_t4("skips_what_is_too_large", TOO_LARGE).causes == ["out-of-memory"]


def test_a_script_that_skips_batches_earns_no_yes(on_t4):
    run = on_t4("skips_its_longest_batches", TOO_LARGE)
    assert (run.status, run.verdict) == (3, ("not-observed", "loss = model(rows).mean()"))
    assert "may be skipping" in run.finding()["message"]


@slow
def test_a_search_may_keep_its_optimizer_and_fail_late(on_t4):
    assert on_t4("searches_with_new_loaders", TOO_LARGE).status == 0


@slow
def test_lightnings_probes_earn_no_yes(on_t4):
    run = on_t4("searches_in_lightning")
    assert (run.status, "search for a batch size" in run.finding()["message"]) == (3, True)


@slow
@pytest.mark.parametrize("job", ["evaluates_in_a_trainer", "in_lightning"])
def test_a_trainer_that_evaluates_between_steps_keeps_its_verdict(on_t4, job):
    run = on_t4(job)
    assert (run.status, run.report["steps"]) == (0, 3)
    assert not any("evaluation" in gap for gap in run.report["not_checked"])


@slow
def test_a_search_whose_attempts_make_one_step_is_judged_by_its_last(on_t4):
    run = on_t4("runs_out_beside_its_state")
    assert (run.status, "ran out of memory 3 times" in run.finding()["message"]) == (0, True)


@slow
def test_an_error_that_is_only_swallowed_earns_no_yes(fit, on_t4):
    run = fit("--gpu=T4", "--min-steps=0", "jobs.py", "skips_its_inference", TOO_LARGE)
    assert run.causes == ["out-of-memory"]
    run = on_t4("evaluates_less_after_an_error", TOO_LARGE)
    assert (run.status, "made no step after that" in run.finding()["message"]) == (3, True)


@slow
def test_a_failure_after_a_made_up_number_is_inconclusive_unless_it_cannot_be_due_to_it(on_t4):
    run = on_t4("checks_its_loss")
    assert (run.status, run.verdict) == (3, ("not-observed", "assert loss < 0.001"))
    assert f"jobs.py:{run.finding()['location']['line'] - 1}" in run.evidence
    assert on_t4("imports_after_its_loss").causes == ["exception"]


@slow
@pytest.mark.parametrize("batch", [8, TOO_LARGE])
def test_a_shape_that_depends_on_values_is_named_even_if_the_card_then_runs_out(on_t4, batch):
    run = on_t4("selects_by_value", batch)
    assert (run.status, run.verdict) == (3, ("simulator-limit", "scores[scores > 0].sum()"))


@slow
def test_compiled_code_that_runs_out_is_inconclusive(on_t4):
    run = on_t4("compiled", TOO_LARGE)
    assert (run.status, "Compiled, it may need less" in run.finding()["message"]) == (3, True)
    assert any("eagerly" in gap for gap in run.report["not_checked"])


@slow
def test_bfloat16_on_a_t4_is_reported(on_t4):
    assert on_t4("in_bfloat16").finding()["cause"] == "unsupported-dtype-on-gpu"


@slow
def test_an_optimizer_that_steps_rarely_is_waited_for(on_t4):
    assert on_t4("rare_generator", TOO_LARGE).causes == ["out-of-memory"]
    run = on_t4("rarer_generator", TOO_LARGE)
    assert (run.status, run.verdict[1][:11]) == (3, "generator =")


@slow
def test_optimizers_that_share_a_backward_pass_make_one_step(on_t4):
    run = on_t4("optimizer_for_each_weight")
    assert (run.status, run.output.count("stepped with")) == (0, 3)


@slow
@pytest.mark.parametrize(("batch", "status"), [(4096, 0), (TOO_LARGE, 1)])
def test_of_several_ranks_the_fullest_counts(fit, batch, status):
    launcher = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    run = fit("--gpu=2xT4", *launcher, "jobs.py", "ranks", batch)
    assert (run.status, run.causes) == (status, ["out-of-memory"] * status)
    assert run.report["memory"]["peak_allocated"] > batch * 2**20


@slow
def test_another_framework_is_named(project, fit):
    source = "import jax; jax.numpy.ones((4, 4)) @ jax.numpy.ones((4, 4))"
    project.write(source, "other.py")
    run = fit("--gpu=T4", "--min-steps=0", "other.py")
    assert (run.status, "with jax" in run.finding()["message"]) == (3, True)


@slow
def test_a_notebooks_lines_are_named_by_their_cells(project, fit):
    cells = "import jobs, torch", "kept = torch.empty(2**30, device='cuda')\njobs.train(8)"
    project.write(notebook(*cells), "train.ipynb")
    run = fit("--gpu=T4", "train.ipynb")
    first = {"file": "train.ipynb", "cell": 3, "line": 1, "size": 4 * GIB}
    assert (run.status, run.report["fit"]["breakdown"]["lines"][0]) == (0, first)
    assert "train.ipynb:cell 3:1: kept = " in run.output


@slow
def test_no_file_is_changed_or_left(project, on_t4):
    earlier = project.write("weeks of training", "earlier.pt")
    assert on_t4("saves").status == 0
    assert (earlier.read_text(), (project.folder / "new.pt").exists()) == (
        "weeks of training",
        False,
    )


@slow
def test_ctrl_c_starts_no_further_run(project, start):
    project.write("import time; print('waiting'); time.sleep(600)", "waits.py")
    process = start("waits.py")
    read_until(process, "waiting")
    process.send_signal(signal.SIGINT)
    run = project.finish(process)
    assert (run.status, run.report["outcome"]) == (-signal.SIGINT, "inconclusive")
    assert "running on" not in run.output


@slow
def test_without_a_card_each_class_is_run_once_and_may_fail_alone(fit):
    run = fit("jobs.py", "needs_ampere", 14000)
    verdicts = {card["gpu"]: card["verdict"] for card in run.report["cards"]}
    assert (run.status, run.output.count("running on a simulated")) == (0, 3)
    expected = {"RTX 3070": "does-not-fit", "L4": "fits", "H100": "fits", "V100 32GB": "unknown"}
    assert {name: verdicts[name] for name in expected} == expected
    assert (run.finding()["severity"], run.report["fit"]["gpu"]) == ("note", "L4")
    assert "this job needs Ampere" in run.finding()["message"]


@slow
def test_a_job_that_fits_on_no_card_fails(fit):
    assert fit("jobs.py", "train", 10**6).causes == ["out-of-memory"]


@slow
def test_the_largest_value_fits_and_the_next_does_not(fit, on_t4):
    run = fit("--gpu=T4", "--largest=1..100000", "jobs.py", "train", "{}")
    found = run.report["largest"]
    assert (run.status, found["too_close_from"]) == (0, found["fits"] + 1)
    values = found["fits"], found["too_close_from"], found["does_not_fit_from"]
    assert [on_t4("train", value).status for value in values] == [0, 3, 1]


@slow
def test_a_range_in_which_nothing_fits_fails_at_the_users_line(fit):
    run = fit("--gpu=T4", f"--largest={TOO_LARGE}..40000", "jobs.py", "train", "{}")
    assert (run.status, run.verdict) == (1, ("out-of-memory", "loss = model(rows).mean()"))


@slow
def test_a_value_that_changes_nothing_is_inconclusive(fit):
    run = fit("--gpu=T4", "--largest=1..512", "jobs.py", "ignores_the_batch", "{}")
    assert (run.status, "The peak is the same" in run.finding()["message"]) == (3, True)
