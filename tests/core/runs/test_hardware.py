import subprocess
import sys
from types import SimpleNamespace

import pytest

from project.core.runs import hardware


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("m4.hardware", {"cpu": "Apple M4", "cpu_cores": 10, "memory_gb": 16}),
        ("m5max.hardware", {"cpu": "Apple M5 Max", "cpu_cores": 18, "memory_gb": 128}),
        ("gha_arm_vm.hardware", {"cpu": "Apple M1 (Virtual)", "cpu_cores": 3, "memory_gb": 7}),
        ("intel.hardware", {"cpu": "8-Core Intel Xeon W", "cpu_cores": 8, "memory_gb": 32}),
        ("m1_rosetta.hardware", {"cpu_cores": 8, "memory_gb": 16}),
        ("m4.displays", {"gpu": "Apple M4", "gpu_cores": 10}),
        ("gha_intel_vm.displays", {"gpu": "Apple Paravirtualized Graphics Device"}),
    ],
)
def test_real_reports_of_macs_parse_to_these_facts_alone(name, expected, sample, monkeypatch):
    report = sample(f"system_profiler/{name}.json").read_bytes()
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: SimpleNamespace(stdout=report))
    assert (hardware.mac_gpu if "displays" in name else hardware.mac_chip)() == expected


def test_a_probe_that_fails_is_left_out(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(hardware, "system_profiler", lambda kind: 1 / 0)
    found = hardware.describe()
    assert found["memory_gb"] > 0 and "gpu" not in found


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [({"avx512_f": True, "avx512_bf16": False}, "32-true"), ({"avx512_bf16": True}, "bf16-mixed"), ({}, "32-true")],
)
def test_a_cpu_gets_bf16_only_if_it_has_the_instructions(capabilities, precision, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: capabilities)
    assert hardware.fastest_precision("cpu") == precision
