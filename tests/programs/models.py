"""Writes a small Qwen3-MoE with random weights, which every llama.cpp since April 2025 runs."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import gguf
import numpy as np

_SPECIAL = ["<unk>", "<s>", "</s>"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_WORDS = ["▁", *"abcdefghijklmnopqrstuvwxyz", *("▁" + "".join(pair) for pair in product("bdgklmnprst", "aeiou"))]
_HEAD_SIZE = 64


@dataclass(frozen=True)
class Model:
    """Without experts it is a dense Qwen3 of the same vocabulary, which serves as a draft model."""

    path: Path
    layers: int = 4
    experts: int = 16
    top_k: int = 4
    embedding: int = 256
    expert_rows: int = 128

    def write(self):
        writer = gguf.GGUFWriter(self.path, "qwen3moe" if self.experts else "qwen3")
        self._add_shape(writer)
        _add_vocabulary(writer)
        random = np.random.default_rng(0)
        for name, shape in self._shapes().items():
            values = random.standard_normal(shape, np.float32) / shape[-1] ** 0.5
            if name == "output":  # it writes words only, and never stops
                values[: -len(_WORDS)] = 0
                values *= 8
            if name.endswith("norm"):
                writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            elif name.endswith("gate_inp"):
                writer.add_tensor(f"{name}.weight", values)
            else:
                q8_0 = gguf.GGMLQuantizationType.Q8_0
                writer.add_tensor(f"{name}.weight", gguf.quantize(values, q8_0), raw_dtype=q8_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return self

    def _add_shape(self, writer):
        writer.add_name("Tiny")
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_block_count(self.layers)
        writer.add_context_length(4096)
        writer.add_embedding_length(self.embedding)
        writer.add_feed_forward_length(self.expert_rows)
        writer.add_head_count(self.embedding // _HEAD_SIZE)
        writer.add_head_count_kv(1)
        writer.add_key_length(_HEAD_SIZE)
        writer.add_value_length(_HEAD_SIZE)
        writer.add_layer_norm_rms_eps(1e-6)
        if self.experts:
            writer.add_expert_count(self.experts)
            writer.add_expert_used_count(self.top_k)
            writer.add_expert_feed_forward_length(self.expert_rows)

    def _shapes(self):
        size, rows, tokens = self.embedding, self.expert_rows, len(_SPECIAL + _BYTES + _WORDS)
        block = {"attn_norm": (size,), "attn_q": (size, size), "attn_output": (size, size), "ffn_norm": (size,)}
        block |= {"attn_k": (_HEAD_SIZE, size), "attn_v": (_HEAD_SIZE, size)}
        block |= {"attn_q_norm": (_HEAD_SIZE,), "attn_k_norm": (_HEAD_SIZE,)}
        dense = {"ffn_gate": (rows, size), "ffn_down": (size, rows), "ffn_up": (rows, size)}
        routed = {f"{name}_exps": (self.experts, *shape) for name, shape in dense.items()}
        block |= {"ffn_gate_inp": (self.experts, size), **routed} if self.experts else dense
        blocks = {f"blk.{layer}.{name}": shape for layer in range(self.layers) for name, shape in block.items()}
        return {"token_embd": (tokens, size), "output_norm": (size,), "output": (tokens, size), **blocks}


def _add_vocabulary(writer):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_SPECIAL + _BYTES + _WORDS)
    writer.add_token_scores([0.0] * len(_SPECIAL + _BYTES + _WORDS))
    writer.add_token_types(
        [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * len(_BYTES) + [kinds.NORMAL] * len(_WORDS)
    )
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
