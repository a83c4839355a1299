"""What machine this is. A probe that fails is left out; serial numbers and UUIDs are never read."""

import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from ..precision import cpu_has_bf16


def basics() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": platform.processor() or platform.machine(),
        "cpu_cores": psutil.cpu_count(logical=False) or psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
    }


def linux() -> dict[str, Any]:
    return {"cpu": re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]}


def cuda() -> dict[str, Any]:
    return {"gpu": torch.cuda.get_device_name(), "gpus": torch.cuda.device_count()} if torch.cuda.is_available() else {}


def system_profiler(kind: str) -> dict[str, Any]:
    output = subprocess.run(["system_profiler", "-json", kind], capture_output=True, check=True, timeout=10).stdout
    return json.loads(output)[kind][0]


def mac_chip() -> dict[str, Any]:
    report = system_profiler("SPHardwareDataType")
    chip = report.get("chip_type") or report["cpu_type"]  # "Unknown" under Rosetta
    cores = re.findall(r"\d+", str(report["number_processors"]))[0]  # 8, or "proc 10:4:6" with the total first
    found = {"cpu_cores": int(cores), "memory_gb": float(report["physical_memory"].split()[0])}
    return found if chip == "Unknown" else {"cpu": chip} | found


def mac_gpu() -> dict[str, Any]:
    report = system_profiler("SPDisplaysDataType")
    return {"gpu": report["sppci_model"]} | (
        {"gpu_cores": int(report["sppci_cores"])} if "sppci_cores" in report else {}
    )


def describe() -> dict[str, Any]:
    found: dict[str, Any] = {"threads": torch.get_num_threads()}
    for probe in (basics, mac_chip, mac_gpu) if sys.platform == "darwin" else (basics, linux, cuda):
        with suppress(Exception):
            found |= probe()
    return found


def cuda_has_bf16() -> bool:
    """Asking starts CUDA, after which `ddp_fork` and `ddp_notebook` cannot fork. So a child process asks."""
    if torch.cuda.is_initialized() or sys.platform != "linux":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os._exit(not torch.cuda.is_bf16_supported(including_emulation=False))
    finally:
        os._exit(1)  # the parent meets the same error once it uses the device


def fastest_precision(device_type: str) -> str:
    """The fastest precision that the hardware has instructions for. On a Mac, bf16 is reported to be the slower."""
    if device_type == "cuda":
        return "bf16-mixed" if cuda_has_bf16() else "16-mixed"
    return "bf16-mixed" if device_type == "cpu" and cpu_has_bf16() else "32-true"


def synchronize(device: torch.device) -> None:
    """Wait for the work that is queued on a CUDA or MPS device."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
