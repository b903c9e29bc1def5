"""Models with random weights, at a configured size, in transformers' own architectures."""

from typing import Any

import torch

from probing.encoder.settings import SCRATCH_BERT, EncoderSettings
from probing.errors import UserError


def new_model(settings: EncoderSettings, tokenizer: Any) -> Any:
    """Its weights come from torch's random generator."""
    import transformers

    is_bert = settings.input_module == SCRATCH_BERT
    width = settings.model_width or (768 if is_bert else 512)
    heads = settings.attention_heads or max(1, width // 64)
    if width % heads:
        raise UserError(f"model_width = {width} must be a multiple of attention_heads = {heads}")
    inner = settings.ffn_width or 4 * width
    dropout = 0.1 if settings.encoder_dropout is None else settings.encoder_dropout
    shared = {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": settings.max_positions or 512,
        "pad_token_id": _special(tokenizer, "pad"),
    }
    if is_bert:
        config = transformers.BertConfig(
            **shared,
            hidden_size=width,
            num_hidden_layers=settings.encoder_layers or 12,
            num_attention_heads=heads,
            intermediate_size=inner,
            hidden_dropout_prob=dropout,
            attention_probs_dropout_prob=dropout,
        )
        return transformers.AutoModel.from_config(config)

    # Marian is the original Transformer, and M2M-100 is the same with its norms first.
    family = transformers.M2M100Config if settings.pre_norm else transformers.MarianConfig
    end = _special(tokenizer, "eos", "sep")
    config = family(
        **shared,
        **{f"{side}_attention_heads": heads for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": inner for side in ("encoder", "decoder")},
        **{f"{side}_layerdrop": 0.0 for side in ("encoder", "decoder")},
        **({} if settings.pre_norm else {"forced_eos_token_id": None}),
        encoder_layers=settings.encoder_layers or 6,
        decoder_layers=settings.decoder_layers or 6,
        d_model=width,
        activation_function="relu",
        scale_embedding=True,
        init_std=0.6 * width**-0.5,  # about Glorot's; the usual 0.02 stalls a narrow model
        dropout=dropout,
        attention_dropout=0.0,
        bos_token_id=None,
        eos_token_id=end,
        decoder_start_token_id=_special(tokenizer, "cls", "bos", "eos"),
    )
    model = transformers.AutoModel.from_config(config)
    with torch.no_grad():
        # Once scaled, as large as the positions' sinusoids, which would otherwise drown them.
        model.get_input_embeddings().weight.normal_(std=width**-0.5)[config.pad_token_id] = 0
    return model


def _special(tokenizer: Any, *roles: str) -> int:
    for role in roles:
        if (found := getattr(tokenizer, f"{role}_token_id")) is not None:
            return found
    raise UserError(
        f"tokenizer {tokenizer.name_or_path!r} has no {roles[0]} token, which a new model needs; "
        "use another, such as one from `probing vocab`"
    )
