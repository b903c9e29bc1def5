"""Tokenizers from the Hub, a folder, or a SentencePiece `.model`."""

from pathlib import Path
from typing import Any

from tokenizers.processors import TemplateProcessing

from probing.encoder import spm
from probing.encoder.library import explained, quiet
from probing.errors import UserError

_BERT_PIECES = {"cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]", "pad": "[PAD]"}
_MOST_MOVED = 0.8
"""Unrelated vocabularies have some pieces in common too, such as letters."""


def load_tokenizer(source: str, revision: str | None = None, config: Any = None) -> Any:
    """`config` is that of the pretrained model which the tokenizer is for, if there is one."""
    import transformers

    with quiet():
        if source.endswith(spm.SUFFIX) and not Path(source).is_dir():
            return _from_sentencepiece(Path(source), config)
        with explained("tokenizer", source):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, revision=revision, trust_remote_code=False
            )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        # This is what transformers makes of a folder with no tokenizer files.
        raise UserError(f"{source}: no tokenizer vocabulary is there; name one with `tokenizer`")
    return in_usual_form(tokenizer)


def in_usual_form(tokenizer: Any) -> Any:
    """Where mistral-common is installed, transformers gives Mistral's models a tokenizer that has
    neither offsets nor a chat template. Its file is converted to one with the same ids."""
    if type(tokenizer).__name__ != "MistralCommonBackend":
        return tokenizer
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    path = Path(tokenizer._tokenizer_path)
    if path.suffix != ".json":
        raise UserError(
            f"mistral-common's tokenizer for {path.name} has no offsets; load the tokenizer with "
            "AutoTokenizer.from_pretrained(..., mistral_format=False)"
        )
    with explained("tokenizer", str(path)):
        converted = convert_tekken_tokenizer(str(path))
    converted.add_bos_token = True  # as mistral-common's does
    return converted


def check_numbering(tokenizer: Any, source: str, model: str, revision: str | None) -> None:
    """Refuse a model's own SentencePiece file, if its tokenizer renumbers the pieces, as XLM-R's
    does."""
    if not source.endswith(spm.SUFFIX):
        return
    try:
        own = load_tokenizer(model, revision).get_vocab()
    except UserError:
        return  # It has none to compare with.
    given = tokenizer.get_vocab()
    moved = sum(own.get(piece, number) != number for piece, number in given.items())
    if moved > _MOST_MOVED * len(given):
        raise UserError(
            f"tokenizer {source} has the pieces of {model}'s own, but {moved:,} of them under "
            "other ids than the model was trained with; set tokenizer = auto"
        )


def _from_sentencepiece(path: Path, config: Any) -> Any:
    """The file's ids stay. A pretrained decoder, or encoder-decoder, gets the frame that its config
    names; any other model gets BERT's, with the special pieces that the file lacks appended."""
    import transformers

    backend, unknown = spm.convert(path)
    inputs = ["input_ids", "attention_mask"]
    if config is None or not (config.is_encoder_decoder or _is_decoder(config)):
        roles = {
            role: f"<{role}>" if backend.token_to_id(f"<{role}>") is not None else piece
            for role, piece in _BERT_PIECES.items()
        }
        backend.add_special_tokens(list(roles.values()))
        single = [roles["cls"], "$A", roles["sep"]]
        pair = [*single, "$B:1", f"{roles['sep']}:1"]
        if config is None or getattr(config, "type_vocab_size", 0) > 1:
            inputs.append("token_type_ids")
    else:
        ids = {role: getattr(config, f"{role}_token_id", None) for role in ("bos", "eos", "pad")}
        pieces = {role: backend.id_to_token(i) for role, i in ids.items() if isinstance(i, int)}
        roles = {role: piece for role, piece in pieces.items() if piece}
        before = [roles["bos"]] if "bos" in roles and not config.is_encoder_decoder else []
        after = [roles["eos"]] if "eos" in roles and config.is_encoder_decoder else []
        single = [*before, "$A", *after]
        pair = [*single, "$B", *after]
    specials = [(piece, backend.token_to_id(piece)) for piece in set(roles.values())]
    backend.post_processor = TemplateProcessing(single=single, pair=pair, special_tokens=specials)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        name_or_path=str(path),
        unk_token=unknown,
        model_input_names=inputs,
        clean_up_tokenization_spaces=False,
        **{f"{role}_token": piece for role, piece in roles.items()},
    )


def _is_decoder(config: Any) -> bool:
    import transformers

    kind = type(config)
    return (
        kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and kind not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    )
