"""Offloaded models, adapters, and running out of memory."""

import numpy as np
import peft
import pytest
import torch
import transformers as hf

import probing
from probing.encoder.encoder import Encoder
from probing.encoder.loading import load_encoder
from probing.encoder.settings import EncoderSettings
from tests import decoders, tiny

TASKS = tiny.sentences(decoders.statements(40), val=decoders.statements(20, seed=1))
SPREAD = {"max_memory": {"cpu": "90KB"}}


def vectors(linear, store, **settings):
    """Each in a store of its own, so that they are computed."""
    keywords = linear | {"cache_dir": linear["data_dir"] / store, "tasks": TASKS} | settings
    return np.stack([*probing.get_vectors("t", **keywords).layers.values()])


def offloaded(linear, tmp_path):
    options = {"device_map": "auto", "offload_folder": tmp_path / "disk", **SPREAD}
    network = hf.AutoModelForCausalLM.from_pretrained(linear["model"], **options)
    assert any(weight.is_meta for weight in network.model.layers.parameters())
    return {"model": network, "tokenizer": decoders.tokenizer()}


@pytest.mark.parametrize("site", ["residual", "heads"])
def test_an_offloaded_model_gives_the_whole_models_vectors(linear, tmp_path, site):
    whole = vectors(linear, "a", sites=[site])
    assert vectors(linear, "b", sites=[site], **SPREAD) == pytest.approx(whole, abs=1e-4)
    given = offloaded(linear, tmp_path)
    assert vectors(linear, "c", sites=[site], **given) == pytest.approx(whole, abs=1e-4)


def test_erasure_and_steering_work_on_an_offloaded_model(linear, tmp_path):
    def scores(name, **settings):
        more = {"cache_dir": tmp_path / name, "run_name": name, "layers": [1, 3]}
        results = probing.run(**linear | more | settings, tasks=TASKS, analyses=["erasure"])
        return [x for row in results.results for x in row["metrics"].values()], results.folder

    (whole, folder), given = scores("whole"), offloaded(linear, tmp_path)
    assert scores("spread", **SPREAD)[0] == pytest.approx(whole, abs=1e-4)
    assert scores("given", **given)[0] == pytest.approx(whole, abs=1e-4)
    probe = probing.load_probe(folder, "t", 3, cuda=-1, **given)
    before = decoders.states(given["model"], [5, 6])[3]
    with probe.steer(given["model"], 2):
        moved = decoders.states(given["model"], [5, 6])[3] - before
    assert np.linalg.norm(moved, axis=1) == pytest.approx([0, 2], abs=1e-4)


def test_offloaded_weights_go_to_offload_dir(linear, tmp_path):
    vectors(linear, "a", offload_dir=tmp_path / "disk", **SPREAD)
    assert any((tmp_path / "disk").glob("offloaded-*"))


def test_an_offloaded_model_is_not_trained(linear):
    with pytest.raises(probing.UserError, match="can't be trained"):
        probing.run(**linear, **SPREAD, tasks=TASKS, transfer_paradigm="finetune")


@pytest.mark.parametrize("spread", [{}, SPREAD])
def test_an_adapter_gives_the_merged_models_vectors(linear, tmp_path, spread):
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM", init_lora_weights=False, target_modules="all-linear"
    )
    adapted = peft.get_peft_model(decoders.model(), lora)
    adapted.save_pretrained(tmp_path / "lora")
    merged = vectors(linear, "a", model=adapted.merge_and_unload(), tokenizer=decoders.tokenizer())
    assert vectors(linear, "b") != pytest.approx(merged, abs=0.1)
    assert vectors(linear, "b", adapter=tmp_path / "lora", **spread) == pytest.approx(
        merged, abs=1e-4
    )
    runs = (
        probing.run(**linear, tasks=TASKS, **spread, adapter=x) for x in (None, tmp_path / "lora")
    )
    assert len({run.results[0]["signature"].split("|")[1] for run in runs}) == 2


@pytest.mark.parametrize(
    "trained",
    [
        {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens", "q_proj"]},
        {"target_modules": ["q_proj"], "trainable_token_indices": [258, 261]},
    ],
)
def test_an_adapter_brings_its_new_tokens(llama, tmp_path, trained):
    network = decoders.model()
    tokenizer = decoders.tokenizer()
    tokenizer.add_tokens(["owl", "cat", "hen", "eel"])
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    adapted = peft.get_peft_model(network, peft.LoraConfig(task_type="CAUSAL_LM", **trained))
    for weight in adapted.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    adapted.save_pretrained(tmp_path, save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path)
    ids = tokenizer("an owl, an eel").input_ids

    encoder = load_encoder(EncoderSettings(input_module=str(llama), adapter=str(tmp_path)))
    assert encoder.tokenizer("an owl, an eel").input_ids == ids
    expected = decoders.states(adapted, ids)
    assert decoders.states(encoder.model, ids) == pytest.approx(expected, abs=1e-4)
    whole, untrained = encoder.origins[0](hf.AutoModelForCausalLM, encoder.model.config)
    has_head = torch.equal(whole.lm_head.weight, adapted.merge_and_unload().lm_head.weight)
    assert untrained == (set() if has_head else {"lm_head.weight"})
    assert has_head or "modules_to_save" not in trained


def test_an_adapter_that_replaces_an_offloaded_weight_is_refused(linear, tmp_path):
    lora = peft.LoraConfig(task_type="CAUSAL_LM", modules_to_save=["norm"])
    peft.get_peft_model(decoders.model(), lora).save_pretrained(tmp_path / "lora")
    with pytest.raises(probing.UserError, match=r"replaces .*norm.weight.*max_memory"):
        vectors(linear, "a", adapter=tmp_path / "lora", **SPREAD)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[70]), "invocation tokens"),
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "adds a prompt"),
    ],
)
def test_an_adapter_that_needs_its_wrapper_is_refused(linear, tmp_path, settings, cause):
    adapted = peft.get_peft_model(decoders.model(), settings)
    adapted.save_pretrained(tmp_path / "adapter")
    with pytest.raises(probing.UserError, match=cause):
        vectors(linear, "a", model=adapted, tokenizer=decoders.tokenizer())
    with pytest.raises(probing.UserError, match=cause):
        vectors(linear, "a", adapter=tmp_path / "adapter")


def test_an_adapter_of_another_model_is_refused(linear, tmp_path):
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])
    peft.get_peft_model(decoders.model("opt"), lora).save_pretrained(tmp_path / "lora")
    with pytest.raises(probing.UserError, match="doesn't fit"):
        vectors(linear, "a", adapter=tmp_path / "lora")


@pytest.mark.parametrize("room", [40, 5])
def test_a_batch_that_runs_out_of_memory_is_halved(linear, monkeypatch, room):
    whole, forward = vectors(linear, "a"), Encoder.forward

    def cramped(self, batch, layers):
        if batch["input_ids"].numel() > room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return forward(self, batch, layers)

    monkeypatch.setattr(Encoder, "forward", cramped)
    if room > 9:
        assert vectors(linear, "b") == pytest.approx(whole, abs=1e-4)
    else:
        with pytest.raises(probing.UserError, match=r"out of memory.*device_map"):
            vectors(linear, "b")
