"""Which number formats the hardware has instructions for. Emulated bf16 is several times slower than fp32."""

import torch


def cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
