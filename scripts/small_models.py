"""Any of transformers' text architectures, built small with random weights."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

import torch
import transformers as hf
from transformers.models.auto import modeling_auto as auto

VOCABULARY_SIZE = 400
MOST_PARAMETERS = 120e6
DEPTH = 2

_CLASSES = {
    **auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    **auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **auto.MODEL_MAPPING_NAMES,
    "musicgen": "MusicgenForConditionalGeneration",
    "musicgen_melody": "MusicgenMelodyForConditionalGeneration",
}
_CAUSAL = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
_LANGUAGE_MODELS = {
    **auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    **_CAUSAL,
    **auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES,
}
"""Of a multimodal model, the class that has all its parts."""
_AS_DECODER = {"is_decoder": True, "causal": True}
"""What makes a decoder of BERT or XLM."""
_WIDTHS = ("hidden_size", "d_model", "n_embd", "dim", "emb_dim", "embed_dim")
_HEADS = re.compile(
    r"(.*attention_heads|n_heads?|(linear_)?num_heads|linear_num_(key|value)_heads|.*(key_value|kv|query)_heads|kv_n_heads)"
)
_LAYERS = re.compile(r"(num_|n_)?(hidden_|encoder_|decoder_|mtp_)?layers?|depth")
_EXPERTS = re.compile(r"(.*_)?(num|n)_(local_|routed_)?experts")
_CHOSEN = re.compile(r".*(experts_per_tok(en)?|top_k_experts|moe_top_?k|moe_k|selected_experts)")
_SIZES = re.compile(
    r".*(intermediate|ffn|d_?ff|d_inner|hidden|mlp|proj|embed|input_size|lora_rank|_dim).*"
)
_WINDOWS = (
    "sliding_window",
    "sliding_window_size",
    "attention_chunk_size",
    "attention_window_size",
)
_STATE_SIZES = re.compile(r"linear_(key_|value_)?head_dim|(mamba_)?d_state|(ssm_)?state_size")
"""Of recurrent layers, whose plain code is slow."""
_TOKENS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "pad_index": 1}

PARTS = {
    "encoder-decoder": {"encoder": "bert", "decoder": "bert"},
    **{
        name: {"text_encoder": "t5", "audio_encoder": "encodec", "decoder": f"{name}_decoder"}
        for name in ("musicgen", "musicgen_melody")
    },
    "vision-text-dual-encoder": {"vision_config": "vit", "text_config": "bert"},
}
"""The sub-configs of those that have no default ones."""
_ZAMBA = {"hidden_size": 64, "n_mamba_heads": 2, "attention_hidden_size": 128}
_ZAMBA |= {"attention_head_dim": 64}
_LAYER_INPUTS = "hidden_size_per_layer_input", "vocab_size_per_layer_input"
_ASSISTANT = {"model_type": "gemma4_text", "num_kv_shared_layers": 30}
_GIVEN = {"gemma4_assistant": {"text_config": _ASSISTANT | dict.fromkeys(_LAYER_INPUTS, 0)}}
"""For a config whose defaults don't pass its own checks."""
_HALF_ROTARY = {"rope_parameters.partial_rotary_factor": 0.5}
OVERRIDES: dict[str, dict[str, Any]] = {
    "align_vision_model": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "apertus1p5": {
        "image_token_offset": 300,
        "audio_token_offset": 316,
        "vision_config.codebook_size": 16,
        "vision_config.base_channels": 32,
        "audio_config.codebook_size": 16,
    },
    "bailing_hybrid": {"num_expert_group": 1},
    "bamba": {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 50},
    "chameleon": {"vocabulary_map": {"<image>": 399}},
    "codegen": {"n_head": 4, "rotary_dim": 16},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "cpmant": {"init_std": 0.02},
    "dbrx": {"attn_config.rope_theta": 1e4, "attn_config.clip_qkv": 8.0},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "diffusion_gemma_text": {"moe_intermediate_size": 16},
    "dory": {  # It saves attention and the feed-forward as two layers.
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention", "mlp"] * 2 + ["full_attention", "mlp"],
        **dict.fromkeys(("n_input_layers", "n_recurrent_layers", "n_output_layers"), 2),
    },
    "dots1": {"n_shared_experts": 1},
    "emu3": {"vocabulary_map": {"<image>": 399, "<|extra_200|>": 398}},
    "emu3_vqgan": {"base_channels": 32, "channel_multiplier": [1], "num_res_blocks": 1},
    "esm": {"vocab_size": VOCABULARY_SIZE, "pad_token_id": 1},
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8},
    "florence_vision": {"embed_dim": [32] * 4, "depths": [1] * 4},
    "fun_asr_nano": {"adaptor_config.intermediate_size": 64},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gemma4_assistant": {f"text_config.{key}": 0 for key in _LAYER_INPUTS}
    | {"text_config.num_kv_shared_layers": 4},
    "gemma4_text": {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "per_layer_config": {},
    },
    "gemma4_unified_assistant": {
        f"text_config.{key}": 0 for key in (*_LAYER_INPUTS, "num_kv_shared_layers")
    },
    "glm4v_moe_text": {"head_dim": 128},
    "glm4v_text": _HALF_ROTARY,
    "glm_image_text": _HALF_ROTARY,
    "gpt_neo": {"window_size": 8, "attention_types": [[["global", "local"], 1]]},
    "granite4_vision": {"deepstack_layer_map": [[0, 0]], "downsample_rate": "4/8"},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hrm_text": {"num_hidden_layers": 4, "num_layers_per_stack": 1, "L_cycles": 1},
    "hunyuan_vl_text": {"rope_parameters.mrope_section": [16] * 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "janus_vqgan": {"base_channels": 32, "channel_multiplier": [1], "num_res_blocks": 1},
    "kolibri1_1": {"index_layers": None, "index_num_heads": 1},
    "layoutlmv3": {"coordinate_size": 24, "shape_size": 16},
    "led": {"attention_window": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "lilt": {"hidden_size": 96},
    "mamba2": {"num_heads": 4},
    "mimi": {"upsample_groups": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    **{name: {"adapter_config.vision_feature_layer": [1, 0]} for name in ("molmo2", "molmo3")},
    "nemo_speechlm": {"text_config.layer_types": ["linear_attention", "moe", "full_attention"]},
    **{
        f"qwen{name}_thinker": {"vision_start_token_id": 399} for name in ("2_5_omni", "3_omni_moe")
    },
    # With few heads, its indexer's scores tie at 0, and a pass's length decides between them.
    "qwen4_exp_text": {
        f"indexer_{key}": value
        for key, value in {"n_heads": 24, "kv_heads": 1, "head_dim": 256, "budget": 16}.items()
    }
    | {"indexer_compress_ratio": 4},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {
        "axial_pos_embds_dim": [8, 32],
        "axial_pos_shape": [12, 16],
        "max_position_embeddings": 192,
        "attn_layers": ["local", "lsh"],
        "hash_seed": 0,
    },
    "step3p5": {"sliding_window": 16},
    "t5gemma2_text": {"dropout_rate": 0.0},
    "tvp": {"max_img_size": 64, "visual_prompt_size": 8, "num_frames": 2},
    **{
        f"vibevoice_acoustic_tokenizer{part}": {"num_filters": 2}
        for part in ("", "_encoder", "_decoder")
    },
    "vits": {"speaking_rate": 1e9, "upsample_initial_channel": 32, "flow_size": 8},
    "xlstm": {"num_blocks": DEPTH},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]} | _ZAMBA,
    "zamba2": _ZAMBA
    | {"mamba_headdim": 64, "hybrid_layer_ids": [1]}
    | {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "mamba"]},
}
"""By the model type of a config or sub-config: what the general rules of `shrink` miss."""


def model_class(model_type: str) -> Any:
    names = _CLASSES[model_type]
    return getattr(hf, names if isinstance(names, str) else names[0])


def text_architectures(among: Sequence[str] = ()) -> list[str]:
    """The model types whose forward pass takes token ids: all, or those `among` some."""
    return [name for name in among or sorted(_CLASSES) if name in _CLASSES and _takes_ids(name)]


def _takes_ids(model_type: str) -> bool:
    try:
        return "input_ids" in inspect.signature(model_class(model_type).forward).parameters
    except ImportError:  # the class needs a package, so go by its config
        return hasattr(hf.CONFIG_MAPPING[model_type], "vocab_size")
    except AttributeError:  # transformers lists a class that it doesn't export
        return False


def decoder_architectures(among: Sequence[str] = ()) -> list[str]:
    """The model types that have a language model's head, and can do without an encoder."""
    return [
        model_type
        for model_type in text_architectures(among)
        if model_type in _LANGUAGE_MODELS.keys() - PARTS.keys()
        and (model_type in _CAUSAL or not _is_encoder_decoder(model_type))
    ]


def language_model_class(model_type: str) -> Any:
    return getattr(hf, _LANGUAGE_MODELS[model_type])


def _is_encoder_decoder(model_type: str) -> bool:
    with suppress(ImportError):
        takes = inspect.signature(language_model_class(model_type).forward).parameters
        return "encoder_outputs" in takes
    return False


def build_small(model_type: str, maker: Any, folder: str) -> Iterator[Any]:
    """Attempts at a model of the class `maker`, each saved in the folder and loaded again; or why
    one failed."""
    for keep_depth in False, True:
        try:
            yield _build(model_type, maker, folder, keep_depth)
        except Exception as error:
            yield error


def _build(model_type: str, maker: Any, folder: str, keep_depth: bool) -> Any:
    kind = hf.CONFIG_MAPPING[model_type]
    parts = {key: hf.AutoConfig.for_model(each) for key, each in PARTS.get(model_type, {}).items()}
    given = {key: part.to_dict() for key, part in parts.items()} | _GIVEN.get(model_type, {})
    values = shrink(kind(**deepcopy(given)).to_dict(), keep_depth, {})
    if maker is not model_class(model_type) and maker.__name__ == _CAUSAL.get(model_type):
        values |= {key: each for key, each in _AS_DECODER.items() if key in values}
    config = kind.from_dict(values)
    with torch.device("meta"):
        sizes = {name: weight.numel() for name, weight in maker(config).named_parameters()}
    if sum(sizes.values()) > MOST_PARAMETERS:
        raise ValueError(f"it is still too large, most of all {max(sizes, key=sizes.__getitem__)}")
    torch.manual_seed(0)
    model = maker(config).float()
    with torch.no_grad():  # so that norms and biases matter, and no block is near the identity
        for weight in model.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight), alpha=0.04)
    model.save_pretrained(folder)
    return maker.from_pretrained(folder, dtype=torch.float32).eval()


def _narrowed(config: dict[str, Any]) -> tuple[int, int]:
    """A config's width, and that of two of its heads."""
    numbers = {str(key): value for key, value in config.items() if type(value) is int}
    width = next((numbers[key] for key in _WIDTHS if key in numbers), 0)
    heads = next((v for k, v in numbers.items() if _HEADS.fullmatch(k) and "k" not in k), 0)
    narrow = min(256, 2 * (numbers.get("head_dim") or width // heads)) if width and heads else 64
    return width, max(32, narrow // 8 * 8)


def shrink(config: dict[str, Any], keep_depth: bool, outer: dict[int, int]) -> dict[str, Any]:
    """A config with two heads of their usual size, and few layers, experts and pieces. `outer`
    says what the widths of its sibling configs become."""
    numbers = {str(key): value for key, value in config.items() if type(value) is int}
    width, narrow = _narrowed(config)
    parts = [each for each in (*config.values(), config.get("text_config")) if type(each) is dict]
    widths = outer | dict(map(_narrowed, parts)) | {width: narrow, 0: 0}
    depths = {value for key, value in numbers.items() if _LAYERS.fullmatch(key) and value > DEPTH}
    lists = [v for v in config.values() if isinstance(v, list) and len(v) in depths]
    # Of the layers that lists describe, the first of each kind stays.
    kinds = [str(row) for row in zip(*lists, strict=False)]
    kept = sorted({*range(DEPTH), *map(kinds.index, kinds)})[:5]

    def small(key: str, value: Any) -> Any:
        if key == "per_layer_config" and value:
            places = range(max(depths)) if keep_depth else kept
            own = {int(layer): each for layer, each in value.items()}
            return {i: shrink(own[old], True, widths) for i, old in enumerate(places) if old in own}
        if isinstance(value, dict):
            return (
                shrink(value, keep_depth, widths)
                if "rope" not in key and "label" not in key
                else value
            )
        if re.search(r"token_(id|index)|^pad_index", key) and value is not None:
            ids = value if isinstance(value, list) else [value]
            ids = [_TOKENS.get(key, i if i < 5 else VOCABULARY_SIZE - 1 - i % 97) for i in ids]
            return ids if isinstance(value, list) else ids[0]
        if isinstance(value, list) and len(value) in depths and not keep_depth:
            return [value[i] for i in kept]
        if value is None and any(each.fullmatch(key) for each in (_CHOSEN, _EXPERTS, _HEADS)):
            return 2
        if value is None and key == "head_dim":
            return narrow // 2
        if type(value) is not int:
            return value
        if "vocab_size" in key and value > 30 and "type" not in key:
            return VOCABULARY_SIZE
        if _LAYERS.fullmatch(key):
            return value if keep_depth else min(value, len(kept))
        if re.fullmatch(r"max_.*position.*|n_positions|max_seq_len", key):
            return 160
        if re.fullmatch(r"(mamba_)?n_groups?|topk_group|first_k_dense_replace", key):
            return min(value, 1)
        if re.fullmatch(r"mamba_(n|num)_heads", key):
            size = numbers.get("mamba_d_head") or numbers.get("mamba_head_dim") or 64
            return max(1, narrow * numbers.get("mamba_expand", 2) // size)
        if _HEADS.fullmatch(key) or _CHOSEN.fullmatch(key):
            return min(value, 2)
        if _EXPERTS.fullmatch(key):
            return min(value, 4)
        if re.fullmatch(r"(mamba_)?chunk_size", key):
            return min(value, 16)
        if key in _WINDOWS or _STATE_SIZES.fullmatch(key):
            return min(value, 8)
        if key in _WIDTHS:
            return narrow
        if _SIZES.fullmatch(key) and "head" not in key and not key.startswith("max_"):
            return widths.get(value, 64 if value > 256 else value)
        return value

    values = {key: small(str(key), value) for key, value in config.items()}
    for path, value in OVERRIDES.get(config.get("model_type", ""), {}).items():
        *parents, key = path.split(".")
        reduce(getitem, parents, values)[key] = deepcopy(value)
    return values
