"""Converts safetensors weights to a quantised GGUF file, which llama.cpp runs."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_FLOATS = {"BF16": Kind.BF16, "F16": Kind.F16, "F32": Kind.F32}
_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Smaller models lose too much at 4 bits, and are quick at 8.
_FEWEST_FOR_4_BITS = 10**9
_ROWS_AT_ONCE = 1024


def can_convert(folder: Path) -> bool:
    """Whether llama.cpp would compute and tokenise as transformers does. It needs no weights."""
    config = _read(folder / "config.json")
    if config.get("model_type") not in _ARCHITECTURES or not _chat_template(folder):
        return False
    unusual = "rope_scaling", "attention_bias", "mlp_bias", "quantization_config", "sliding_window"
    return (
        not any(map(config.get, unusual))
        and config.get("rope_parameters", {}).get("rope_type", "default") == "default"
        and config.get("hidden_act") == "silu"
        and config["hidden_size"] % 32 == config["intermediate_size"] % 32 == 0
        and all(on == (n % 4 != 3) for n, on in enumerate(config.get("no_rope_layers", ())))
        and bool(_pre_tokenizer(_read(folder / "tokenizer.json")))
    )


def convert(folder: Path, target: Path, on_progress: Callable[[float], None]) -> None:
    config = _read(folder / "config.json")
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = [
        each for path in sorted(folder.glob("model*.safetensors")) for each in _tensors(path)
    ]
    total, done = sum(math.prod(shape) for _, shape, _, _ in tensors), 0
    heads = config["num_attention_heads"]
    rotated = {"attn_q": heads, "attn_k": config.get("num_key_value_heads", heads)}
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    try:
        _add_sizes(writer, config)
        _add_vocabulary(writer, folder, config["vocab_size"])
        for source, shape, stored, data in tensors:
            if not (name := names.get_name(source, (".weight",))):
                raise ValueError(f"It has a tensor that llama.cpp does not know: {source}.")
            rows = data.reshape(*shape[:-1], -1)
            if count := rotated.get(name.split(".")[-2]):
                rows = _interleaved(rows, count)
            if len(shape) == 1:
                writer.add_tensor(name, gguf.dequantize(rows, stored))
                continue
            is_layer = name.startswith("blk.")
            kind = Kind.Q4_0 if is_layer and total >= _FEWEST_FOR_4_BITS else Kind.Q8_0
            parts = (rows[n : n + _ROWS_AT_ONCE] for n in range(0, len(rows), _ROWS_AT_ONCE))
            packed = [gguf.quantize(gguf.dequantize(part, stored), kind) for part in parts]
            writer.add_tensor(name, np.concatenate(packed), raw_dtype=kind)
            done += math.prod(shape)
            on_progress(done / total)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _chat_template(folder: Path) -> str:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text("utf-8")
    template = _read(folder / "tokenizer_config.json").get("chat_template")
    return template if isinstance(template, str) else ""


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str | None:
    """llama.cpp's name for the way that text is split into words."""
    if tokenizer.get("normalizer") or tokenizer.get("model", {}).get("type") != "BPE":
        return None
    match (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers"):
        case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
            return "smollm"
        case [{"pattern": {"Regex": words}}, {"type": "ByteLevel"}] if words == _LLAMA_3_WORDS:
            return "llama-bpe"
    return None


def _tensors(path: Path) -> Iterator[tuple[str, list[int], Kind, Any]]:
    """As bytes. The safetensors library needs torch for bfloat16, which NumPy lacks."""
    data = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__" and not name.endswith("inv_freq"):
            begin, end = entry["data_offsets"]
            yield name, entry["shape"], _FLOATS[entry["dtype"]], data[start + begin : start + end]


def _interleaved(rows: Any, heads: int) -> Any:
    """transformers rotates the two halves of a head together, and llama.cpp its neighbours."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer, types = _read(folder / "tokenizer.json"), gguf.TokenType
    tokens = {n: (text, types.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for each in tokenizer["added_tokens"]:
        is_control = each["special"] and "think" not in each["content"]
        tokens[each["id"]] = each["content"], types.CONTROL if is_control else types.USER_DEFINED
    listed = [tokens.get(n, (f"[PAD{n}]", types.UNUSED)) for n in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer) or "")
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.chat_template = _chat_template(folder)
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)
