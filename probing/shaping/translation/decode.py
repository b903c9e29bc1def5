"""Translating new text with a saved model, by the search that evaluation uses."""

from collections.abc import Sequence

import numpy as np

from probing import progress
from probing.data.corpus import GivenCorpus
from probing.data.notices import log_notices
from probing.data.records import TranslationRecord
from probing.devices.placement import placed
from probing.devices.settings import DeviceSettings
from probing.encoder.loading import load_encoder
from probing.encoder.settings import EncoderSettings
from probing.encoder.task_module import ProbeSet
from probing.errors import UserError
from probing.shaping.translation.settings import TranslationSettings
from probing.shaping.translation.task import PREFIX_KEY, TranslationTask
from probing.training.evaluation import compute_outputs
from probing.training.feeds import TokenFeed


def translate(
    model: str,
    sources: Sequence[str],
    settings: TranslationSettings,
    devices: DeviceSettings,
    batch_tokens: int,
) -> list[str]:
    """On rank 0, a line for each source; a blank one stays blank."""
    with placed(devices) as placement:
        encoder = load_encoder(EncoderSettings(input_module=model))
        if PREFIX_KEY in settings.model_fields_set and not settings.source_prefix:
            settings = settings.model_copy(update={PREFIX_KEY: " "})  # which asks for none
        records = [TranslationRecord(source, "", "") for source in sources if source]
        task = TranslationTask("the input", GivenCorpus(records), settings, encoder)
        log_notices(task.notices)
        translator = task.build_translator(encoder)
        if translator.fresh_weights:
            raise UserError(f"{model} lacks {translator.fresh_weights[0]}; name a whole model")
        task.check_given_head(encoder)
        feed = TokenFeed(task, task.splits["test"].in_full(), placement)
        batches = feed.examples.batches(np.arange(len(records)), batch_tokens)
        module = placement.wrap(ProbeSet([translator], encoder))
        with progress.bar("Translating", len(placement.world.portion(batches))) as advance:
            module.register_forward_hook(lambda *_: advance(1))
            found = task.spell(compute_outputs(module, feed, batches, placement.world))
        if placement.world.rank:
            return []
    return [next(found) if source else "" for source in sources]
