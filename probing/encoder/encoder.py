"""A pretrained model as a source of layers."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from probing.core.site import HEADS, LEXICAL, RESIDUAL, Site
from probing.encoder import sublayers, towers
from probing.encoder.alterations import Alterations, process_wide_patches
from probing.encoder.arithmetic import has_soft_cap, keep_soft_cap
from probing.encoder.editing import residual_tap
from probing.encoder.final_norm import final_norm_tap
from probing.encoder.inputs import Batch
from probing.encoder.memo import Memos
from probing.encoder.origins import Origin
from probing.encoder.pieces import PieceEncoder
from probing.encoder.selfcheck import examine
from probing.encoder.sites import library_states, number_as_transformers, states_up_to
from probing.encoder.spread import input_device, sharing_weights, weights_of
from probing.encoder.towers import Tap
from probing.encoder.windows import Windows
from probing.errors import UserError
from probing.files.hashing import digest_of
from probing.notice_table import Notice

_NOT_ARCHITECTURE = {"_name_or_path", "architectures", "transformers_version", "dtype", "use_cache"}
_NOT_ARCHITECTURE |= {"source_prefix"}


def is_dropout_key(key: str) -> bool:
    return "dropout" in key or key.endswith("pdrop")


def in_pooler(name: str) -> bool:
    """No layer depends on a pooler, and a checkpoint without one gets a random one."""
    return "pooler" in name


def fixed_tables(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Sinusoidal positions, which are worked out on loading, and neither saved nor trained."""
    return [(name, m) for name, m in model.named_modules() if "Sinusoidal" in type(m).__name__]


class Encoder(nn.Module):
    """Layer 0 is the embedding output, and layer l is block l's. A final norm applies to the last
    layer only, unless that is read `before_final_norm`."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        origins: Sequence[Origin] = (),
        alterations: Alterations | None = None,
    ) -> None:
        super().__init__()
        self.alterations = alterations or Alterations(code=process_wide_patches(model))
        self.notices: list[str] = []
        """What a reader of any score on this encoder should know."""
        if code := self.alterations.code:
            self.notices.append(
                Notice.UNFINGERPRINTED(code=code[0] + ", and more" * (len(code) > 1))
            )
        self.origins = origins
        """Newest first; none for a model from scratch that nothing has trained yet."""
        self.unrounded: Callable[[], Encoder] | None = None
        """If its weights were rounded to half precision on loading, this loads them in fp32."""
        self.model = model.eval()
        self._given_attention = model.config._attn_implementation
        self._is_capped = has_soft_cap(model)
        keep_soft_cap(model)
        for _, table in fixed_tables(model):
            table.requires_grad_(False)
        self.tokenizer = tokenizer
        self.pieces = PieceEncoder(tokenizer)
        self._found = found = examine(model, tokenizer, self.pieces)
        self._takes_types = towers.takes(self.backbone, "token_type_ids")
        self.depth = len(found.widths) - 2
        self.widths = found.widths
        self.memos = Memos()
        self._residual_taps: dict[int, Tap | None] = {}
        self.is_before_final_norm = False
        """Whether the model has a final norm, and its last layer is what that is given."""
        self.batching = found.batching
        self.windows = Windows(
            found.limit, len(self.pieces.prefix), len(self.pieces.suffix), found.causal
        )

    @property
    def loaded(self) -> "Encoder":
        """Itself. A `LazyEncoder` gives the one that it stands for."""
        return self

    def giving(self, sites: Collection[Site]) -> "Encoder":
        """Itself. A `LazyEncoder` gives a loaded one with those sites, which may lack others."""
        return self

    @property
    def attention(self) -> str:
        """transformers' name for the code that computes it."""
        return self.model.config._attn_implementation

    @property
    def tower_name(self) -> str:
        """The `backbone`'s name within the model."""
        return self._found.tower

    @property
    def backbone(self) -> Any:
        """The part of the model that reads text."""
        return self.model.get_submodule(self.tower_name)

    @property
    def config(self) -> Any:
        """The backbone's."""
        return getattr(self.backbone, "config", self.model.config)

    @property
    def vocabulary_size(self) -> int:
        return len(towers.word_embeddings(self.backbone).weight)

    def in_language(self, code: str | None) -> "Encoder":
        """The same model, whose `pieces` mark a text with this language code if they mark any."""
        return self._with_pieces(self.pieces.in_language(code))

    def with_start_token(self) -> "Encoder":
        """The same model. If it is a decoder, its `pieces` begin each text with a start token, so
        that no word has the first position, where vectors are many times the usual size."""
        if not self.windows.causal:
            return self
        return self._with_pieces(self.pieces.with_start_token())

    def numbered_as_transformers(self) -> "Encoder":
        """The same model, whose layer l is transformers' `hidden_states[l]` even if that list
        lacks the embedding output, as Mamba's does."""
        if not self._found.is_renumbered:
            return self
        encoder = self.copy()
        number_as_transformers(encoder.backbone)
        encoder._found = replace(self._found, stops_early=False, is_renumbered=False)
        encoder._residual_taps = {}
        return encoder

    def before_final_norm(self) -> "Encoder":
        """The same model, whose last layer is read and edited before any final norm."""
        with self.batching.guarding(self.model):
            tap = final_norm_tap(self.backbone, self.trial())
        if tap is None or self.is_before_final_norm:
            return self
        encoder = self.copy()
        sublayers.install(encoder.backbone, {Site(self.depth).name: tap})
        encoder._residual_taps[self.depth] = tap
        encoder.widths[self.depth] = tap.width
        encoder.is_before_final_norm = True
        return encoder

    def attending_as_given(self) -> "Encoder":
        """The same model with the attention that it came with, even if that leaves out its cap."""
        if not self._is_capped:
            return self
        encoder = self.copy()
        encoder.model.set_attn_implementation(self._given_attention)
        encoder._is_capped = False
        return encoder

    def _with_pieces(self, pieces: PieceEncoder) -> "Encoder":
        if pieces is self.pieces:
            return self
        encoder = copy(self)
        encoder.pieces = pieces
        return encoder

    @cached_property
    def inner_sites(self) -> dict[str, Any]:
        """The number of `heads`; and in `taps`, for each site inside a block, a `Tap` or why it has
        none. From then on those sites can be read."""
        with self.batching.guarding(self.model):
            taps = sublayers.find_taps(self.backbone, self.trial(), self.widths[:-1])
        sublayers.install(self.backbone, taps)
        heads = getattr(self.config, "num_attention_heads", None)
        return {"taps": taps, "heads": heads, "model_type": self.config.model_type}

    def width(self, site: Site) -> int:
        """Of a site's vectors. A site that the model lacks is refused."""
        if site.point == RESIDUAL:
            return self.widths[site.depth]
        if isinstance(tap := self.inner_sites["taps"][site.whole.name], str):
            raise UserError(
                f"the site {site.point} can't be found in block {site.layer} of this "
                f"{self.inner_sites['model_type']} model, as {tap}; leave it out of `sites`"
            )
        heads = 1 if site.head is None else self.head_count(site.depth)
        return Tap(*tap).width // heads

    def head_count(self, layer: int) -> int:
        width = self.width(Site(layer, HEADS))
        heads = self.inner_sites["heads"]
        if not isinstance(heads, int) or width % heads:
            raise UserError(
                f"the {width} inputs of attention's output map in block {layer} don't divide among "
                f"num_attention_heads = {heads}; leave heads out of `sites`"
            )
        return heads

    def get_output_dim(self, sites: Sequence[Site]) -> int:
        widths = {site.name: self.width(site) for site in sites}
        if len(set(widths.values())) > 1:
            raise UserError(
                f"this model's layers differ in width ({widths}); "
                "choose layers of one width with `layers`"
            )
        return self.width(sites[0])

    def tap(self, site: Site) -> Tap:
        """Where the site's vectors can be edited: for a head, those of all the heads."""
        if site.point != RESIDUAL:
            self.width(site)
            tap = self.inner_sites["taps"][site.whole.name]
        elif (tap := self._residual_taps.get(site.depth)) is None:
            with self.batching.guarding(self.model):
                tap = residual_tap(self.backbone, self.trial(), site.depth)
            self._residual_taps[site.depth] = tap
        if tap is None:
            raise UserError(
                f"no module of this {self.config.model_type} model gives layer {site} alone, so "
                "that layer can't be edited; choose another, or another model"
            )
        return tap._replace(module=".".join(filter(None, (self._found.tower, tap.module))))

    def copy(self) -> "Encoder":
        """With modules of its own and the same weights, so that it can be hooked or patched."""
        return sharing_weights(self, self.tokenizer, self.pieces, *self.origins)

    def trial(self) -> Batch:
        """The model's arguments for a short pass, in which to watch what it does."""
        ids = torch.tensor([self.pieces.encode_words("abc")[0][: self.windows.size]] * 2)
        ids = (ids % self.vocabulary_size).to(input_device(self.backbone))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def fingerprint(self, *, unique: bool = True) -> str:
        """A digest of all that determines the model's output for given ids, and of no name.

        If the model runs hooks or patches, it equals no other model's. Without `unique`, it tells
        only where they are, and not what they do.
        """
        own = self.config
        # Less the defaults, so that a key which a later transformers adds changes nothing.
        defaults = {}
        with suppress(ValueError, TypeError):  # a composite config has none
            defaults = type(own)().to_dict()
        config = {"model_type": own.model_type} | {
            key: value
            for key, value in own.to_dict().items()
            if value != defaults.get(key)
            and not (key in _NOT_ARCHITECTURE or is_dropout_key(key) or "label" in key)
        }
        weights = (w for name, w in weights_of(self.model) if not in_pooler(name))
        described, code = self.alterations.described, self.alterations.code
        altered = [*described, *code, *([self.alterations.mark] if code and unique else [])]
        if self.batching.together != "all":  # padding would give such a model other vectors
            altered.append("unpadded")
        if self._found.is_renumbered:
            altered.append("renumbered")
        if self._is_capped:
            altered.append("capped")
        if self.is_before_final_norm:
            altered.append("before the final norm")
        return digest_of(chain([config, vars(self.windows)], weights, altered))

    def inputs(self, batch: Batch) -> Batch:
        """The model's arguments."""
        mask = batch["attention_mask"]
        ids = batch["input_ids"].masked_fill(~mask, self._found.pad_id)
        inputs = {"input_ids": ids, "attention_mask": mask.long()}
        if self._takes_types and "token_type_ids" in batch:
            inputs["token_type_ids"] = batch["token_type_ids"]
        return inputs

    def forward(self, batch: Batch, sites: Sequence[Site]) -> Batch:
        """By its name, [batch, pieces, width] for each of these whole sites."""
        anchor_replica(self.model)
        inputs = self.inputs(batch)
        contextual = [site for site in sites if site != LEXICAL]
        for site in contextual:
            self.width(site)  # which makes a site inside a block readable

        run = partial(self._contextual, contextual)
        safely = partial(self.batching.run, self.model, run)
        vectors = self.windows.encode(safely, inputs) if contextual else []
        return self._by_name(sites, vectors, inputs)

    def one_pass(self, inputs: Batch, sites: Sequence[Site]) -> Batch:
        """Like `forward`, from the model's own arguments, which it is given as they are."""
        contextual = [site for site in sites if site != LEXICAL]
        for site in contextual:
            self.width(site)
        return self._by_name(sites, self._contextual(contextual, inputs), inputs)

    def _contextual(self, sites: Sequence[Site], inputs: Batch) -> list[torch.Tensor]:
        hooked = [site for site in sites if site.point != RESIDUAL]
        if self.is_before_final_norm and Site(self.depth) in sites:
            hooked.append(Site(self.depth))
        with sublayers.recording(hooked, inputs) as inner:
            if self._found.stops_early:
                layers = states_up_to(self.backbone, inputs, max(site.depth for site in sites))
            else:
                layers = library_states(self.backbone, inputs)
        device = inputs["input_ids"].device  # a spread model's layers lie on several
        return [inner.get(site.name, layers[site.depth]).to(device) for site in sites]

    def _by_name(
        self, sites: Sequence[Site], contextual: Sequence[torch.Tensor], inputs: Batch
    ) -> Batch:
        """The contextual sites' vectors, and the lexical layer's if it is among the sites."""
        names = [site.name for site in sites if site != LEXICAL]
        output = dict(zip(names, contextual, strict=True))
        if LEXICAL in sites:
            ids = inputs["input_ids"]
            lexical = towers.lexical(self.backbone, self._found.lexical_steps, ids)
            output[LEXICAL.name] = lexical.to(ids.device)
        return output


def anchor_replica(model: Any) -> None:
    """A DataParallel replica lists no parameters, so transformers' `.dtype` and `.device` raise on
    it. Listing one mends both."""
    if getattr(model, "_is_replica", False):
        weight = towers.word_embeddings(model).weight
        for module in model.modules():
            if hasattr(module, "config"):
                module._parameters["anchor"] = weight
