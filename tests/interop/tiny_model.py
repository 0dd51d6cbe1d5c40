"""Writes a one-layer llama model of random weights. It talks nonsense, and counts tokens for real."""

import string

import gguf
import numpy as np

WIDTH, HEADS, CONTEXT = 32, 2, 16384


def write_tiny_model(path):
    # Bytes cover any text. The pairs make a tokenizer that really merges.
    # No word of the probes is one piece, so `measure` has to tell these counts from doubled ones.
    letters = string.ascii_lowercase
    pieces = ["▁", *letters, *(first + second for first in f"▁{letters}" for second in letters)]
    vocabulary = [
        ("<unk>", gguf.TokenType.UNKNOWN),
        ("<s>", gguf.TokenType.CONTROL),
        ("</s>", gguf.TokenType.CONTROL),
        *((f"<0x{byte:02X}>", gguf.TokenType.BYTE) for byte in range(256)),
        *((piece, gguf.TokenType.NORMAL) for piece in pieces),
    ]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([token for token, _ in vocabulary])
    writer.add_token_types([kind for _, kind in vocabulary])
    writer.add_token_scores([-float(rank) for rank in range(len(vocabulary))])
    for name, tensor in _build_tensors(len(vocabulary), len(pieces)).items():
        writer.add_tensor(f"{name}.weight", tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _build_tensors(tokens, pieces):
    random = np.random.default_rng(0)
    embedding = random.normal(0, 0.02, (tokens, WIDTH))
    output = random.normal(0, 1, (tokens, WIDTH))
    # Only the pieces, which come last, can win the sampling: stray bytes would not be UTF-8.
    output[:-pieces] = 0
    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    return {
        "token_embd": embedding,
        "output": output,
        **{name: np.ones(WIDTH) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")},
        **{f"blk.0.{name}": random.normal(0, 0.02, (WIDTH, WIDTH)) for name in square},
    }
