"""Which device and number format a model runs in.

Writing a token is bound by memory, so 16-bit weights are the faster, and the smaller. Reading a
prompt is bound by arithmetic, which most CPUs do much faster in 32 bits. So weights stay narrow,
and are widened a block at a time while a prompt is read.
"""

from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from midstream.models.protocol import ModelError

_DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}
_BLOCK = 2**20  # Weights widened at once: few enough to stay in the CPU's cache.


def pick_device(wanted: str | None) -> torch.device:
    found = torch.accelerator.current_accelerator(check_available=True)
    device = torch.device(wanted or found or "cpu")
    if device.type != "cpu" and not (found and found.type == device.type):
        raise ModelError(f"This torch sees no {device.type} device. Leave the setting device out.")
    return device


def pick_dtype(wanted: str | None, device: torch.device) -> torch.dtype:
    if wanted is None:
        is_old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
        return torch.float16 if is_old_gpu else torch.bfloat16
    if wanted not in _DTYPES:
        raise ModelError(f"The setting dtype must be one of {', '.join(_DTYPES)}, not {wanted!r}.")
    return _DTYPES[wanted]


def widening_pays(dtype: torch.dtype) -> bool:
    """True unless the CPU multiplies bfloat16 itself."""
    features = torch.cpu.get_capabilities()
    is_native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return dtype == torch.float16 or (dtype == torch.bfloat16 and not is_native)


def _wide_linear(input: Any, weight: Any, bias: Any = None) -> Any:
    wide = input.float()
    blocks = weight.split(max(1, _BLOCK // weight.shape[1]))
    output = torch.cat([linear(wide, block.float()) for block in blocks], dim=-1)
    return (output if bias is None else output + bias).to(input.dtype)


class Widened(TorchFunctionMode):
    PAYS_FROM = 12
    """Tokens in one pass."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is linear and args[0].shape[:-1].numel() >= self.PAYS_FROM:
            func = _wide_linear
        return func(*args, **kwargs or {})
