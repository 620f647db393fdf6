"""The memory that a hollow run predicts, against PyTorch's own allocator on the null driver."""

import bisect
import functools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from support import memory
from support.null_driver import TORCH, build_stack

from pytest_gpuenv.core.cards import Cards
from pytest_gpuenv.fit.verdict import Need, Verdict

LAYERS = Path(__file__).with_name("programs") / "operator_peaks.py"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    return build_stack(tmp_path_factory.mktemp("null_driver"), TORCH)


@pytest.fixture(scope="module")
def on_null_driver(stack):
    return functools.partial(memory.on_null_driver, stack)


@pytest.fixture(scope="module")
def reference(on_null_driver):
    return without_errors(memory.run_each(memory.PROGRAMS, on_null_driver))


@pytest.fixture(scope="module")
def predicted():
    return without_errors(memory.run_each(memory.PROGRAMS, memory.on_simulator))


def without_errors(results):
    assert {name: each["error"] for name, each in results.items() if "error" in each} == {}
    return results


def verdict_on(megabytes, result):
    """Return what `gpuenv fit` says of a card of this size, if nothing else took any of it.

    The null driver's cuDNN takes no memory, so the allowances for it would hide an error.
    """
    makeup = result["makeup"]._replace(allowances={})
    card = Cards(memory=megabytes << 20, context=0)
    return Need(card, result["allocated"], result["reserved"], makeup).verdict


def telling_sizes(result):
    """Return the largest card that gets a no, the need itself, and the smallest with a yes."""
    sizes = range(1, memory.ROOMY_MEGABYTES)

    def first_with(*verdicts):
        return sizes[bisect.bisect(sizes, False, key=lambda n: verdict_on(n, result) in verdicts)]

    largest_no = first_with(Verdict.TOO_CLOSE, Verdict.FITS) - 1
    return largest_no, result["makeup"].needed >> 20, first_with(Verdict.FITS)


def test_the_peak_of_allocated_memory_is_that_of_pytorchs_allocator(reference, predicted):
    errors = [abs(each) for each in memory.errors(reference, predicted, "allocated").values()]
    print(memory.table(reference, predicted))
    assert len(errors) >= 30
    assert statistics.median(errors) <= 0.01
    assert max(errors) <= 0.05


def test_no_verdict_is_wrong_on_a_card_close_to_the_need(on_null_driver, predicted):
    cards = [(name, size) for name, each in predicted.items() for size in telling_sizes(each)]
    results = memory.run([(name, on_null_driver(name, size)) for name, size in cards])
    seen = {}
    for (name, size), result in zip(cards, results):
        outcome = verdict_on(size, predicted[name]), result.get("error", "ran")
        seen.setdefault(outcome, []).append(f"{name} in {size} MiB")
    assert {error for _, error in seen} == {"ran", memory.OUT_OF_MEMORY}
    assert seen.get((Verdict.FITS, memory.OUT_OF_MEMORY)) is None
    assert seen.get((Verdict.DOES_NOT_FIT, "ran")) is None


def test_no_single_layer_is_counted_too_low(stack, tmp_path):
    def peaks(variables):
        file = tmp_path / "peaks.json"
        subprocess.run([sys.executable, LAYERS, file], env={**os.environ, **variables}, check=True)
        return json.loads(file.read_text())

    real = peaks(memory.null_card(stack, (8, 0)))
    errors = {
        name: peak / real[name] - 1 for name, peak in peaks(memory.hollow_card((8, 0))).items()
    }
    assert {name: error for name, error in errors.items() if not -0.02 < error < 0.35} == {}
    assert statistics.median(map(abs, errors.values())) <= 0.01
