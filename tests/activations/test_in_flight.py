"""The host's memory that a GPU's sweep holds."""

import numpy as np
import pytest

from probing.activations import frozen
from probing.activations.chunk import Selection
from probing.activations.forward import Route
from probing.core.ragged import Ragged
from probing.core.site import Site
from probing.devices.placement import Placement
from probing.encoder.batching import Batching
from probing.encoder.inputs import Texts


@pytest.mark.parametrize(
    ("layers", "width", "chunks", "most"),
    [(13, 768, 4, 2**30), (33, 4096, 4, 2**31), (81, 8192, 2, 3e9)],
)
def test_chunks_in_flight_are_bounded(
    encoder_of, monkeypatch, tmp_path, layers, width, chunks, most
):
    encoder = encoder_of("llama")
    monkeypatch.setattr(encoder, "get_output_dim", lambda _: width)
    activations = frozen.Activations(encoder, "model", Placement((0,)), tmp_path, "fp16")
    texts = Texts(Ragged(np.ones(40_000, np.int32), np.arange(0, 40_001, 20)))
    wanted = frozen._Wanted(texts, [Selection(None, tuple(map(Site, range(layers))))])
    plans = list(activations._chunks(wanted, Route(Batching())))
    assert frozen._chunks_at_once(plans) == chunks
    assert chunks * max(plan.pieces for plan in plans) * layers * width * 2 <= most
    assert min(plan.pieces for plan in plans[:-1]) >= 1000  # which still fills a GPU
