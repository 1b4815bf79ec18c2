"""A Llama decoder with the shape that a Hugging Face config.json gives. Put your own model in its place."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Rotary position embedding."""
    first, second = x.float().chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).type_as(x)


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any], head_dim: int) -> None:
        super().__init__()
        hidden, ffn, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
        width, kv_width = heads * head_dim, (config.get("num_key_value_heads") or heads) * head_dim
        self.head_dim = head_dim
        self.attention_norm, self.ffn_norm = nn.RMSNorm(hidden, 1e-5), nn.RMSNorm(hidden, 1e-5)
        self.q, self.k, self.v = (nn.Linear(hidden, size, bias=False) for size in (width, kv_width, kv_width))
        self.out = nn.Linear(width, hidden, bias=False)
        self.gate, self.up = nn.Linear(hidden, ffn, bias=False), nn.Linear(hidden, ffn, bias=False)
        self.down = nn.Linear(ffn, hidden, bias=False)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        y = self.attention_norm(x)
        q, k, v = (part(y).unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for part in (self.q, self.k, self.v))
        q, k = rotate(q, angles), rotate(k, angles)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        y = self.ffn_norm(x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        if (kind := config.get("model_type", "llama")) != "llama":
            sys.exit(f"--model: model_type is {kind!r}, and llama.py builds only 'llama'. Put your own model there.")
        hidden, vocab = config["hidden_size"], config["vocab_size"]
        self.head_dim = config.get("head_dim") or hidden // config["num_attention_heads"]
        self.theta = config.get("rope_theta", 500_000)
        self.embedding = nn.Embedding(vocab, hidden)
        self.layers = nn.ModuleList(Layer(config, self.head_dim) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(hidden, 1e-5)
        self.head = None if config.get("tie_word_embeddings") else nn.Linear(hidden, vocab, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        rates = self.theta ** -(torch.arange(0, self.head_dim, 2, device=tokens.device) / self.head_dim)
        angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * rates
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, angles)
        return functional.linear(self.norm(x), (self.head or self.embedding).weight)
