"""A full disk must neither stop a healthy run nor let one pass unseen."""

import contextlib
import os
import subprocess

import pytest

from pytest_gpuenv.cli.main import main

TRAINING = """
    import contextlib, os, threading, time, toy

    def fill_the_disk():
        with open(os.environ["TMPDIR"] + "/filler", "ab", buffering=0) as file:
            with contextlib.suppress(OSError):
                while True:
                    file.write(b"x" * 4096)

    def train():
        model = toy.Model()
        for step in range(50):
            model.update()
            time.sleep(0.1)
            if step >= 5:  # also the blocks that were freed since
                fill_the_disk()
"""


@pytest.fixture
def disk(toy_project):
    """The project's temporary folder, as a file system of one megabyte."""
    toy_project.write(TRAINING, "training.py")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", toy_project.temp], check=True)
    yield toy_project.temp
    subprocess.run(["umount", "--lazy", toy_project.temp], check=True)


def fill(disk):
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**21))


def test_a_script_is_still_watched(toy_project, disk):
    run = toy_project.script("import training; training.train()", "--stall=2")
    assert (run.status, run.report["steps"], run.report["findings"]) == (0, 50, [])
    assert toy_project.leftovers() == []


def test_tests_are_still_watched(toy_project, disk):
    toy_project.write("""
        import pytest, threading, training

        pytestmark = pytest.mark.smoke_train

        def test_sound(): training.train()
        def test_stuck(): threading.Event().wait()
    """)
    run = toy_project.smoke("--gpu-stall=2")
    assert run.outcomes == {"test_sound": "passed", "test_stuck": "failed"}
    assert run.verdict == ("deadlock", "def test_stuck(): threading.Event().wait()")


@pytest.mark.parametrize(
    ("name", "threads"),
    [("wait", 0), ("wait", 20), ("wait" * 120, 0)],
    ids=["in the room set aside", "too many threads for it", "too many frames for it"],
)
def test_a_stall_with_long_stacks_is_still_stopped(toy_project, disk, name, threads):
    source = f"""
        import threading, training

        def {name}(depth=150):
            if depth:
                {name}(depth - 1)
            threading.Event().wait()

        training.train()
        for _ in range({threads}):
            threading.Thread(target={name}).start()
        {name}()
    """
    run = toy_project.script(source, "--stall=2")
    assert (run.status, run.verdict) == (1, ("deadlock", "threading.Event().wait()"))
    assert run.report["steps"] == 50


def test_a_worker_that_computes_but_feeds_nothing_is_still_stopped(toy_project, disk):
    source = """
        import multiprocessing, sys, time, training

        def feed():
            queue.put("the only batch")
            while True:
                sys.modules[str(time.time())] = sys  # which counts as its progress
                time.sleep(0.02)

        queue = multiprocessing.Queue()
        multiprocessing.get_context("fork").Process(target=feed).start()
        while True:
            queue.get()
            training.train()
    """
    run = toy_project.script(source, "--stall=2")
    assert (run.status, run.causes) == (1, ["input-starved"])


def test_a_childs_crash_is_still_seen(toy_project, disk):
    source = """
        import os, training
        if not os.fork():
            training.train()
            os.abort()
        os.wait()
    """
    run = toy_project.script(source)
    assert (run.status, run.verdict) == (1, ("crashed", "os.abort()"))


def test_a_child_that_starts_on_a_full_disk_is_not_stopped(toy_project, disk):
    source = """
        import os, training
        training.train()
        if not os.fork():
            training.train()
            os._exit(0)
        os.wait()
        print("the end")
    """
    run = toy_project.script(source, "--stall=2")
    assert (run.status, run.finding()["cause"]) == (3, "not-observed")
    assert "the end" in run.output


def test_a_script_that_cannot_report_is_inconclusive_and_not_stopped(toy_project, disk):
    source = """
        import glob, os, training
        training.fill_the_disk()
        for kind in "spare", "status":  # as for a process that starts only now
            for file in glob.glob(os.environ["TMPDIR"] + "/*/*." + kind):
                os.rename(file, file + ".lost")
        training.train()
        print("the end")
    """
    run = toy_project.script(source, "--stall=2")
    assert (run.status, run.finding()["cause"]) == (3, "not-observed")
    assert "is full" in run.finding()["message"]
    assert "the end" in run.output


def test_a_worker_that_starts_on_a_full_disk_is_announced(toy_project, disk):
    source = """
        import sys, training
        if any("gpuenv-" in argument for argument in sys.argv):  # not yet in pytest's own process
            training.fill_the_disk()
    """
    toy_project.write(source, "early/sitecustomize.py")
    paths = toy_project.folder / "early", toy_project.folder, toy_project.env["PYTHONPATH"]
    toy_project.env["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    toy_project.write("""
        import pytest, threading

        @pytest.mark.smoke_train
        def test_stuck(): threading.Event().wait()
    """)
    run = toy_project.smoke("--gpu-stall=2", "--gpu-timeout=10")
    assert run.outcomes == {"test_stuck": "failed"}
    assert "is full, so the run cannot be watched" in run.output


def test_a_report_that_cannot_be_written_leaves_the_old_one(toy_project, disk):
    (disk / "report.json").write_text("the old one")
    fill(disk)
    run = toy_project.script("pass", "--min-steps=0", f"--report={disk}/report.json")
    assert (run.status, (disk / "report.json").read_text()) == (2, "the old one")
    assert "No space left on device" in run.output


def test_init_leaves_no_empty_file(disk):
    fill(disk)
    with pytest.raises(SystemExit, match="2"):
        main(["init", "--framework=torch", str(disk)])
    assert [path.name for path in disk.rglob("*") if path.is_file()] == ["filler"]
