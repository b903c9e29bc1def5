import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from probing import UserError
from probing.activations import frozen as extraction
from probing.activations.chunk import Selection
from probing.activations.frozen import Activations, VectorRequest
from probing.activations.store import StoredVectors
from probing.core.ragged import RaggedBuilder
from probing.core.site import Site
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.files import archive
from tests import tiny
from tests.work import watch_texts

PIECES = Selection(None, (Site(0), Site(1), Site(2)))
POOLED = Selection("mean", (Site(2),))


def texts_of(numbers):
    rows = RaggedBuilder()
    for number in numbers:
        rows.append([2, 5 + number // 300, 5 + number % 300, *[7] * (number % 23), 3])
    return Texts(rows.build())


@pytest.fixture
def encoded(monkeypatch):
    monkeypatch.setattr(extraction, "_CHUNK_BATCHES", 1)
    return watch_texts(monkeypatch)


@pytest.fixture
def start(bert, tmp_path):
    return lambda encoder=None: Activations(
        encoder or tiny.load(bert), "m", Placement(), tmp_path, "fp16"
    )


def read_all(frozen, request):
    (vectors,) = frozen.vectors(request)
    assert isinstance(vectors, StoredVectors)
    rows = np.arange(len(request.texts))
    return vectors.read(rows, np.full_like(rows, 0 if request.selection.pooling else 2))


def test_each_text_is_encoded_once_for_all_tasks_and_runs(start, encoded, bert):
    first = VectorRequest(texts_of([*range(300), 5, 5]), PIECES)
    second = VectorRequest(texts_of(range(200, 400)), POOLED)
    start().prepare([first, second])
    assert len(encoded) == len(set(encoded)) == 400
    later = VectorRequest(texts_of([500, 299, 5, 5]), Selection(None, (Site(0), Site(2))))
    start().prepare([later, second])
    assert len(encoded) == 401
    states = tiny.load(bert)(later.texts.batch(np.arange(4)), [Site(0), Site(2)])
    expected = torch.stack([states["layer0"][:, 2], states["layer2"][:, 2]], dim=1)
    torch.testing.assert_close(read_all(start(), later).float(), expected, atol=2e-3, rtol=1e-3)


def test_only_the_vectors_that_are_read_are_stored(start, tmp_path):
    start().prepare([VectorRequest(texts_of(range(500)), POOLED)])
    size = sum(path.stat().st_size for path in tmp_path.glob("*/*.safetensors"))
    assert 500 * 32 * 2 < size < 500 * (32 * 2 + 30)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip,
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes().replace(b"lengths", b"lengthz")),
    ],
)
def test_a_damaged_chunk_alone_is_made_again(start, encoded, tmp_path, caplog, damage):
    request = VectorRequest(texts_of(range(500)), PIECES)
    start().prepare([request])
    expected = read_all(start(), request)
    damage(sorted(tmp_path.glob("*/*.safetensors"))[1])
    start().prepare([request])
    assert 500 < len(encoded) < 800
    assert "truncated or damaged" in caplog.text
    assert torch.equal(read_all(start(), request), expected)


def test_processes_that_share_a_cache_divide_the_work(start, encoded):
    request, sharers = VectorRequest(texts_of(range(1500)), PIECES), [start() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda frozen: frozen.prepare([request]), sharers))
    assert len(encoded) == 1500
    assert all(
        torch.equal(read_all(each, request), read_all(sharers[0], request)) for each in sharers
    )


def test_values_beyond_fp16_are_stored_wider_and_nan_is_refused(start):
    model, request = tiny.model(), VectorRequest(texts_of(range(50)), PIECES)
    model.encoder.layer[1].output.LayerNorm.bias.data[3] = 1e6
    frozen = start(Encoder(model, tiny.tokenizer()))
    frozen.prepare([request])
    assert read_all(frozen, request)[:, 2, 3].tolist() == pytest.approx([1e6] * 50, rel=1e-5)
    model = tiny.model()
    model.embeddings.word_embeddings.weight.data[20, 0] = torch.nan
    with pytest.raises(UserError, match="layer0 holds nan"):
        start(Encoder(model, tiny.tokenizer())).prepare([request])


def test_without_disk_space_the_encoder_runs_live_once_for_all_probes(
    run, encoded, tmp_path, monkeypatch, caplog
):
    settings = {
        "target_tasks": "edges-spr2",
        "layers": "all",
        "max_epochs": 1,
        "cache_dtype": "fp32",
    }
    stored = run(**settings)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    encoded.clear()
    caplog.set_level("INFO", "probing")
    live = run(**settings, project_dir=tmp_path / "small")
    assert caplog.text.count("the disk had no room") == 1
    assert caplog.text.count("will run live") == 1
    assert not list(tmp_path.glob("small/_cache/*/*.safetensors"))
    # One epoch, four validations, two scored splits, and the best probe's errors. Cross-selection
    # reads val to choose, for the one part without which a probe stops elsewhere, and to score.
    assert len(encoded) == 60 + 4 * 20 + 2 * 20 + 20 + 3 * 20
    assert [r["metrics"] for r in live.results] == [r["metrics"] for r in stored.results]


def test_a_disk_that_fills_midway_falls_back_too(start, monkeypatch, caplog):
    caplog.set_level("INFO", "probing")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(archive, "save_file", full)
    frozen, request = start(), VectorRequest(texts_of(range(5)), POOLED)
    frozen.prepare([request])
    assert frozen.vectors(request)[0].read(np.arange(5), np.zeros(5, int)).shape == (5, 1, 32)
    assert "is full" in caplog.text
