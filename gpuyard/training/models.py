"""The shape of a dense, Llama-style decoder: by name, by size, or from a Hugging Face config.json."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuyard.errors import InputError, suggest
from gpuyard.support.files import read_bytes


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int = 128256
    head_dim: int = 128
    tied_embeddings: bool = False
    assumption: str = ""
    """What was assumed of a config.json whose model_type is not a known one."""

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def layer_parameters(self) -> int:
        return self.hidden * (2 * self.heads * self.head_dim + 2 * self.kv_width + 3 * self.ffn + 2)

    @property
    def parameters(self) -> int:
        tables = 1 if self.tied_embeddings else 2
        return self.layers * self.layer_parameters + (tables * self.vocab + 1) * self.hidden


_LLAMAS = (
    Model("llama3.2-1b", 2048, 16, 32, 8, 8192, head_dim=64, tied_embeddings=True),
    Model("llama3.2-3b", 3072, 28, 24, 8, 8192, tied_embeddings=True),
    Model("llama3-8b", 4096, 32, 32, 8, 14336),
    Model("llama3-70b", 8192, 80, 64, 8, 28672),
    Model("llama3.1-405b", 16384, 126, 128, 8, 53248),
)
MODELS = {model.name: model for model in _LLAMAS}
_ALIASES = {
    "llama3.1-8b": "llama3-8b",
    "llama3.1-70b": "llama3-70b",
    "llama3.3-70b": "llama3-70b",
    "llama3-405b": "llama3.1-405b",
}
# Such as meta-llama/Meta-Llama-3.1-8B-Instruct. Any other ending may mean other weights: -FP8, -Vision.
_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?(?:meta[-_ ])?llama[-_ ]?(3(?:[._]\d)?)[-_: ](\d+b)(?:[-_ ](?:instruct|hf))*")
# The types that are known to have a gated feed-forward, with what Transformers assumes where a config.json is silent.
_UNTIED: dict[str, Any] = {"tie_word_embeddings": False}
_KNOWN_TYPES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("granite", "llama", "mistral", "olmo2", "olmo3", "phi3", "qwen2", "qwen3"), _UNTIED),
    **{name: {"head_dim": 256} for name in ("gemma", "gemma2")},
    "gemma3_text": {"head_dim": 256, "num_key_value_heads": 4},
    "smollm3": {},
}
# Decoders use these activations with a gate. With GELU or ReLU, most have two matrices where the formula counts three.
_GATED = ("silu", "swish", "swiglu", "geglu", "fast-swiglu")
_EXPERT_KEY = re.compile(r"(^|_)(num|n)_(\w+_)?experts$")
# What the formula does not count, by the keys that show it.
_UNCOUNTED = {
    "an adapter": r"peft_type",
    "a multimodal model": r"(vision|audio|img|mm)_(?!.*token).*|visual",
    "quantized weights": r"quantization(_config)?|compression_config",
    "latent attention": r"(kv|q)_lora_rank",
    "state-space or linear-attention layers": r"(mamba|ssm|conv|hybrid|linear_(conv|key|num))_.*|state_size|expand_k",
    "an encoder or cross-attention": r"is_encoder_decoder|(add_)?cross_attention(_layers)?",
    "layers of different shapes": r"block_configs|mixer_types|.*_per_layer(_input)?|num_kv_shared_layers",
}
_EXPERT_NAME = re.compile(r"\dx\d|-a\d+b|moe|mixtral|deepseek-?[vr]|llama-?4|gpt-oss")
_OUTSIDE = "is outside the memory model, which covers full training of dense, Llama-style decoders"


def find_model(given: str) -> Model:
    name, path = re.sub(r"^llama-", "llama", given.strip().lower()), Path(given)
    if model := MODELS.get(_ALIASES.get(name, name)):
        return model
    if size := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([mbt])", name):
        return _of_size(name, float(size[1]) * {"m": 1e6, "b": 1e9, "t": 1e12}[size[2]])
    if name.endswith(".json") or os.path.exists(given):
        return _from_file(path / "config.json" if os.path.isdir(path) else path)
    if hub := _HUB_NAME.fullmatch(name):
        name = f"llama{hub[1].replace('_', '.')}-{hub[2]}"
        if model := MODELS.get(_ALIASES.get(name, name)):
            return model
    if _EXPERT_NAME.search(name):
        raise InputError(f"--model: {given} is a mixture-of-experts model, which {_OUTSIDE}.")
    raise InputError(
        f"--model: {given!r} is unknown. {suggest(name, MODELS)} Or give a size such as 13b, or a config.json."
    )


def _of_size(name: str, parameters: float) -> Model:
    """Llama 3's proportions and vocabulary, with the depth that comes nearest."""
    if not 5e8 <= parameters <= 2e12:
        raise InputError(f"--model: {name} is refused. Give a size from 500m to 2t, or the model's config.json.")
    hidden = 1024 * max(1, round(4 * (parameters / 8e9) ** (1 / 3)))
    bare = Model(name, hidden, 0, hidden // 128, 8, hidden * 7 // 2, tied_embeddings=parameters < 4e9)
    return replace(bare, layers=round((parameters - bare.parameters) / bare.layer_parameters))


def _from_file(path: Path) -> Model:
    try:
        config = json.loads(read_bytes(path, f"--model: {path}"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"--model: {path} is not JSON: {error}.") from None
    if not isinstance(config, dict):
        raise InputError(f"--model: {path} is not a Hugging Face config.json.")
    if kind := _unsupported(config):
        raise InputError(f"--model: {path} describes {kind}, which {_OUTSIDE}.")
    model_type = str(config.get("model_type", "llama"))
    # Transformers ties the embeddings by default, and leaves a default out of the file.
    config = {"tie_word_embeddings": True, **_KNOWN_TYPES.get(model_type, {}), **config}
    is_tied = config["tie_word_embeddings"] is True
    assumption = (
        f"The model type {model_type!r} is not a known one. From its fields, it is planned as a dense decoder with "
        f"grouped attention, a gated feed-forward and {'tied' if is_tied else 'untied'} embeddings."
    )

    def number(key: str, default: int | None = None) -> int:
        value = default if config.get(key) is None else config[key]
        if not re.fullmatch(r"[1-9][0-9]{0,7}", str(value)):
            raise InputError(
                f"--model: {path}: {key} is {'missing' if value is None else 'not a positive whole number'}."
            )
        return int(str(value))

    hidden, heads = number("hidden_size"), number("num_attention_heads")
    return Model(
        name=str(path),
        hidden=hidden,
        layers=number("num_hidden_layers", config.get("num_layers")),
        heads=heads,
        kv_heads=number("num_key_value_heads", heads),
        ffn=number("intermediate_size"),
        vocab=number("vocab_size"),
        head_dim=number("head_dim", hidden // heads),
        tied_embeddings=is_tied,
        assumption="" if model_type in _KNOWN_TYPES else assumption,
    )


def _unsupported(config: dict[str, Any]) -> str | None:
    kind, text = str(config.get("model_type", "llama")), config.get("text_config")
    parts = [config, text] if isinstance(text, dict) else [config]
    if any(_EXPERT_KEY.search(key) and value not in (None, 0, 1) for part in parts for key, value in part.items()):
        return f"a mixture-of-experts model ({kind})"
    # Some hybrids' configs keep their state-space keys when every layer is attention.
    layer_types = str(config.get("layer_types") or "")
    if re.search(r"linear|mamba|conv|recurrent", layer_types):
        return f"the architecture {kind!r} with layers that are not attention (layer_types)"
    for name, pattern in _UNCOUNTED.items():
        found = next((key for key, value in config.items() if value and re.fullmatch(pattern, key)), None)
        if found and not (layer_types and found.startswith("mamba_")):
            return f"{name} ({found})"
    if "ForMaskedLM" in str(config.get("architectures")):
        return "an encoder"
    if kind in _KNOWN_TYPES:
        return None
    keys = ("hidden_act", "hidden_activation", "activation_function")
    if (activation := next(filter(None, map(config.get, keys)), None)) not in _GATED:
        return f"the architecture {kind!r}, whose activation ({activation or 'not given'}) shows no gated feed-forward"
    return None
