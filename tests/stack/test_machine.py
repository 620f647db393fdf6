import pytest
from support.seeded import given, st

from pytest_gpuenv.diagnose.machine import machine_findings
from pytest_gpuenv.stack import probe
from pytest_gpuenv.stack.machine import Gpu, Machine, nvidia_cards, read_machine, visible

GPUS = [Gpu(f"card {n}", uuid, "7.5", 1, 1) for n, uuid in enumerate(["GPU-aa", "GPU-ab", "GPU-c"])]


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("2, 0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("3,0", []),
        ("GPU-c,GPU-ab", [2, 1]),
        ("GPU-a", []),
        ("all", []),
    ],
)
def test_cuda_visible_devices(setting, indices):
    assert visible(GPUS, setting) == [GPUS[index] for index in indices]


@given(st.text("0123,-GPUabc \xb2"))
def test_any_setting_shows_each_gpu_at_most_once(setting):
    shown = visible(GPUS, setting)
    assert len(set(shown)) == len(shown)
    assert visible(GPUS, f"{setting},-1,0") == shown


def test_a_card_without_a_driver_is_told_from_no_card(tmp_path):
    devices = {
        "01.0": ("0x10de", "0x030200"),
        "01.1": ("0x10de", "0x040300"),
        "02": ("0x8086", "0x03"),
    }
    for address, (vendor, kind) in devices.items():
        (tmp_path / address).mkdir()
        (tmp_path / address / "vendor").write_text(vendor + "\n")
        (tmp_path / address / "class").write_text(kind + "\n")
    assert nvidia_cards(tmp_path) == ["01.0"]

    no_library = Machine(nvml_error="NVML Shared Library Not Found", nvml_code=12)
    assert [f.cause for f in machine_findings(no_library)] == ["no-gpu"]
    assert [f.cause for f in machine_findings(no_library._replace(pci_cards=["01"]))] == [
        "no-driver"
    ]


def test_nvml_is_read_through_nvidias_binding(driver_folder, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_folder))
    machine = read_machine()
    assert machine.driver == "550.54"
    assert machine.gpus == [Gpu("Stand-in GPU", "GPU-1000", "7.5", 15360 << 20, 15000 << 20, 0)]


def test_a_probe_that_hangs_is_given_up(tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text("import time\ndef main(): time.sleep(1000)")
    monkeypatch.syspath_prepend(str(tmp_path))
    with pytest.raises(probe.ProbeError, match="gave no answer in 1 s"):
        probe.ask("hangs", [], 1)
