"""Architectures that need more than a padded batch through the model's own forward pass."""

import json
import sys
from copy import deepcopy

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from probing.core.site import LEXICAL, Site
from probing.encoder.encoder import Encoder
from probing.encoder.loading import adopt_encoder
from probing.encoder.saving import save_encoder
from probing.errors import UserError
from probing.files.hashing import digest
from probing.shaping.mlm.task import MaskedLm
from probing.shaping.qa.task import Answerer
from tests import tiny
from tests.encoder.test_encoder import batch_of

IDS = {"vocab_size": len(tiny.VOCABULARY), "pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3}
CORE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT = IDS | CORE | {"intermediate_size": 16, "max_position_embeddings": 128}
LLAMA = BERT | {"num_key_value_heads": 2, "head_dim": 8}
VISION = CORE | {"intermediate_size": 16, "image_size": 16, "patch_size": 8}
T5 = IDS | {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
BART = IDS | {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2}
BART |= {
    f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("attention_heads", "ffn_dim")
}
SPARSE = BERT | {"block_size": 4, "num_random_blocks": 1, "sep_token_id": 3}


def build(model_type, sizes, maker="AutoModel"):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(model_type, **deepcopy(sizes))
    model = (
        getattr(hf, maker).from_config(config) if "Auto" in maker else getattr(hf, maker)(config)
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    return model.eval()


def saved(model, folder):
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def edit_config(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_as_alone(encoder, tower, lengths=(6, 41, 6, 13)):
    found = encoder(batch_of(*lengths), [LEXICAL, *map(Site, range(encoder.depth + 1))])
    for row, length in enumerate(lengths):
        ids = batch_of(length)["input_ids"]
        own = deepcopy(tower)(
            input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True
        ).hidden_states
        assert len(own) == encoder.depth + 1
        for layer, state in enumerate(own):
            state = state[0] if isinstance(state, tuple) else state
            ours = found[f"layer{layer}"][row, :length]
            torch.testing.assert_close(ours, state[0, :length], atol=5e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "sizes"),
    [
        ("convbert", BERT | {"embedding_size": 16}),
        ("fnet", BERT),
        ("yoso", BERT),
        ("nystromformer", BERT),
        ("big_bird", SPARSE),
    ],
)
def test_padding_changes_no_vector_and_the_padded_ones_are_not_served(model_type, sizes, tmp_path):
    model = build(model_type, sizes)
    encoder = tiny.load(saved(model, tmp_path))
    for _ in range(2):  # BigBird's short texts must leave it sparse for the next batch
        assert_as_alone(encoder, model)
    padding = deepcopy(encoder)
    padding.batching = tiny.load(saved(tiny.model(), tmp_path / "bert")).batching
    assert padding.batching.together == "all"
    assert padding.fingerprint() != encoder.fingerprint()


def test_a_model_whose_texts_affect_each_other_reads_one_at_a_time():
    model = tiny.model()
    model.encoder.layer[0].output.register_forward_hook(lambda _, __, out: out + out.mean(dim=0))
    assert_as_alone(Encoder(model, tiny.tokenizer()), model, (6, 6, 9))


@pytest.mark.parametrize("family", tiny.CONFIGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_is_not_taken_for_an_effect_of_padding(family, dtype):
    assert Encoder(tiny.model(family).to(dtype), tiny.tokenizer()).batching.together == "all"


def test_fine_tuning_without_padding_has_the_gradients_of_each_text_alone():
    model = build("convbert", BERT | {"embedding_size": 16})
    encoder, lengths = Encoder(deepcopy(model), tiny.tokenizer()), (5, 9, 5)
    batch = batch_of(*lengths)
    encoder(batch, [Site(2)])["layer2"][batch["attention_mask"]][:, 0].sum().backward()
    for length in lengths:
        model(batch_of(length)["input_ids"]).last_hidden_state[..., 0].sum().backward()
    for ours, theirs in zip(encoder.model.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def test_heads_of_transformers_run_without_padding_too():
    encoder, lengths = Encoder(build("fnet", BERT), tiny.tokenizer()), (5, 9, 5)
    batch = batch_of(*lengths)
    heads = {
        MaskedLm(encoder, next_sentence=True): ("prediction_logits", "seq_relationship_logits"),
        Answerer(encoder, 3, None): ("start_logits", "end_logits"),
    }
    for head, keys in heads.items():
        found = head.eval().run(encoder.inputs(batch))
        for row, length in enumerate(lengths):
            alone = head.model(batch_of(length)["input_ids"])
            for key in keys:
                torch.testing.assert_close(getattr(found, key)[row, :length], alone[key][0])


def whole(model):
    return model


@pytest.mark.parametrize(
    ("model_type", "sizes", "maker", "tower"),
    [
        (
            "clip",
            {"text_config": BERT, "vision_config": VISION},
            "AutoModel",
            lambda m: m.text_model,
        ),
        (
            "siglip",
            {"text_config": BERT, "vision_config": VISION},
            "AutoModel",
            lambda m: m.text_model,
        ),
        ("siglip_text_model", BERT, "SiglipTextModel", whole),
        (
            "mobilebert",
            BERT | {"embedding_size": 8, "intra_bottleneck_size": 8},
            "AutoModel",
            whole,
        ),
        ("ibert", BERT, "AutoModel", whole),
        ("dpr", BERT, "DPRQuestionEncoder", whole),
        ("dpr", BERT, "DPRContextEncoder", whole),
        (
            "pegasus_x",
            BART | {"block_size": 8, "num_global_tokens": 2},
            "AutoModel",
            lambda m: m.encoder,
        ),
        ("llama", LLAMA, "LlamaForQuestionAnswering", lambda m: m.transformer),
        ("qwen2", LLAMA, "Qwen2ForQuestionAnswering", lambda m: m.transformer),
        ("t5", T5, "T5ForTokenClassification", lambda m: m.transformer.encoder),
        ("bart", BART, "BartForCausalLM", lambda m: m.model.decoder),
        ("longt5", T5, "LongT5EncoderModel", lambda m: m.encoder),
        (
            "encoder-decoder",
            {
                "encoder": BERT | {"model_type": "bert"},
                "decoder": BERT
                | {"model_type": "bert", "is_decoder": True, "add_cross_attention": True},
            },
            "EncoderDecoderModel",
            lambda m: m.encoder,
        ),
    ],
)
def test_the_text_tower_of_a_whole_checkpoint_is_read(model_type, sizes, maker, tower, tmp_path):
    model = build(model_type, sizes, maker)
    encoder = tiny.load(saved(model, tmp_path / "first"))
    assert encoder.notices == []
    save_encoder(encoder, [], tmp_path / "again")
    for each in encoder, tiny.load(tmp_path / "again"), adopt_encoder(model, tiny.tokenizer()):
        assert_as_alone(each, tower(model), (6, 13))


@pytest.mark.parametrize(
    ("model_type", "sizes", "maker", "reason"),
    [
        (
            "funnel",
            IDS | {"block_sizes": [1, 1], "d_model": 16, "n_head": 2, "d_head": 8},
            "FunnelModel",
            "no single vector",
        ),
        ("vit", VISION, "ViTModel", "can't run on text alone"),
    ],
)
def test_a_model_with_no_vector_for_a_piece_is_refused(model_type, sizes, maker, reason, tmp_path):
    with pytest.raises(UserError, match=reason):
        tiny.load(saved(build(model_type, sizes, maker), tmp_path))


@pytest.mark.parametrize(
    ("model_type", "sizes"),
    [
        (
            "llava",
            {"vision_config": VISION, "text_config": LLAMA | {"max_position_embeddings": 700}},
        ),
        ("mpt", IDS | {"d_model": 16, "n_heads": 2, "n_layers": 2, "max_seq_len": 700}),
        ("led", BART | {"attention_window": 4, "max_encoder_position_embeddings": 700}),
    ],
)
def test_the_length_limit_is_the_models_own(model_type, sizes):
    assert Encoder(build(model_type, sizes), tiny.tokenizer()).windows.size == 700


def test_a_head_that_is_saved_inside_a_tower_is_no_dropped_weight(tmp_path):
    sizes = {"vision_config": VISION, "text_config": LLAMA}
    whole = hf.LlavaForConditionalGeneration(build("llava", sizes).config)
    whole.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert not tiny.load(tmp_path).notices


@pytest.mark.parametrize("model_type", ["mamba", "falcon_mamba", "rwkv"])
def test_layer_0_is_the_embeddings_where_transformers_lists_a_block_first(model_type):
    model = build(model_type, IDS | {"hidden_size": 16, "num_hidden_layers": 3})
    batch = batch_of(7)
    with torch.no_grad():
        listed = model(batch["input_ids"], output_hidden_states=True).hidden_states
        embeddings = model.get_input_embeddings()(batch["input_ids"])
    encoder = adopt_encoder(model, tiny.tokenizer())
    former = encoder.numbered_as_transformers()  # as the probes of earlier releases read it
    sites = list(map(Site, range(4)))
    for each, expected in (encoder, [embeddings, *listed[:2], listed[3]]), (former, listed):
        torch.testing.assert_close(list(each(batch, sites).values()), list(expected))
    assert former.fingerprint() != encoder.fingerprint()


def test_rwkvs_weights_are_rescaled_only_once(tmp_path):
    model = build("rwkv", IDS | {"hidden_size": 16, "num_hidden_layers": 2, "rescale_every": 1})
    before = digest(*model.parameters())
    encoder = adopt_encoder(model, tiny.tokenizer())
    assert digest(*model.parameters()) == before
    save_encoder(encoder, [], tmp_path / "saved")
    for each in encoder, tiny.load(tmp_path / "saved"):
        assert_as_alone(each.numbered_as_transformers(), model, (6,))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"auto_map": {"AutoModel": "modeling_owl.OwlModel"}}, "modeling_owl.OwlModel"),
        ({"num_hidden_layers": 1}, "encoder.layer.1."),
    ],
)
def test_code_that_is_not_run_and_weights_that_are_dropped_are_refused(edit, named, tmp_path):
    folder = saved(build("bert", BERT, "BertForPreTraining"), tmp_path)
    assert tiny.load(folder).notices == []
    edit_config(folder, **edit)
    with pytest.raises(UserError, match=f"{named}.*accept_checkpoint = 1"):
        tiny.load(folder)
    (notice,) = tiny.load(folder, accept_checkpoint=True).notices
    assert named in notice
    assert "cls." not in notice


def test_a_tokenizers_own_code_is_refused(tmp_path):
    path = saved(build("bert", BERT), tmp_path) / "tokenizer_config.json"
    own = {"auto_map": {"AutoTokenizer": ["tokenization_owl.OwlTokenizer", None]}}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    with pytest.raises(UserError, match=r"OwlTokenizer.*accept_checkpoint = 1"):
        tiny.load(tmp_path)


def test_an_extra_weight_beside_the_blocks_is_refused(tmp_path):
    path = saved(build("llama", LLAMA, "LlamaForCausalLM"), tmp_path) / "model.safetensors"
    save_file(
        {k: w.clone() for k, w in load_file(path).items()} | {"model.gate": torch.ones(2)}, path
    )
    with pytest.raises(UserError, match=r"gate.*accept_checkpoint = 1"):
        tiny.load(tmp_path)


def test_checkpoints_that_cannot_be_read_are_refused_with_the_cause(tmp_path):
    def refusal():
        with pytest.raises(UserError) as error:
            tiny.load(tmp_path)
        return str(error.value)

    model = tiny.model()
    edit_config(saved(model, tmp_path), intermediate_size=50)
    assert "[48] and not [50]" in refusal()
    quantised = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    edit_config(saved(model, tmp_path), quantization_config=quantised)
    assert "a package that isn't installed" in refusal()

    (saved(model, tmp_path) / "model.safetensors").unlink()
    torch.save(model.state_dict(), weights := tmp_path / "pytorch_model.bin")
    content = weights.read_bytes()
    for length in 0, 100, len(content) // 2:
        weights.write_bytes(content[:length])
        assert "pytorch_model.bin is cut short" in refusal()
    weights.write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    assert "git lfs pull" in refusal()


def test_a_tokenizer_whose_package_is_missing_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacremoses", None)
    tiny.model().save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "XLMTokenizer"}')
    (tmp_path / "vocab.json").write_text('{"<unk>": 0}')
    (tmp_path / "merges.txt").write_text("")
    with pytest.raises(UserError, match=r"a package that isn't installed.*sacremoses"):
        tiny.load(tmp_path)


def test_a_model_whose_weights_are_nowhere_is_refused():
    model = tiny.model()
    model.encoder.layer[1].to("meta")
    with pytest.raises(UserError, match=r"nor offloaded, such as encoder\.layer\.1\."):
        adopt_encoder(model, tiny.tokenizer())
