"""Watch some code in this process, and judge it."""

from pytest_gpuenv.findings.finding import NOTE
from pytest_gpuenv.watch.placement import judge_placement
from pytest_gpuenv.watch.training import judge_training


def record(recorder, work, *args, **kwargs):
    recording = recorder.start()
    try:
        work(*args, **kwargs)
    finally:
        recorder.stop()
    assert recording.unwatched == {}, recording.unwatched
    return recording


def training_causes(recording, min_steps=1, loss_falls=False):
    findings = judge_training(recording, min_steps, loss_falls)
    return [finding.cause for finding in findings if finding.severity != NOTE]


def placement_causes(recording, wanted):
    return [finding.cause for finding in judge_placement(recording, 0.9, wanted)]


def assert_placed(recording, device, other):
    """Both ways: it passes for the device that it ran on, and fails for another."""
    assert placement_causes(recording, device) == []
    assert placement_causes(recording, other) == ["cpu-fallback"]


def losses_of(recording):
    return [loss.value for loss in recording.losses.first]
