"""Tiny random language models, with a tokenizer of bytes that has a chat template."""

import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer, processors

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content | trim }}<e>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
_SIZE = {"vocab_size": 260, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
_USUAL = _SIZE | {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
_USUAL |= {"max_position_embeddings": 256, "initializer_range": 0.2}
GATED = _USUAL | {"intermediate_size": 48, "num_key_value_heads": 2}
CONFIGS = {
    "gpt2": lambda: hf.GPT2Config(**_USUAL),
    "neox": lambda: hf.GPTNeoXConfig(**_USUAL, intermediate_size=48),
    "llama": lambda: hf.LlamaConfig(**GATED),
    "opt": lambda: hf.OPTConfig(**_USUAL, ffn_dim=48, word_embed_proj_dim=32, init_std=0.2),
    "qwen3": lambda: hf.Qwen3Config(**GATED, head_dim=6),
    "gemma": lambda: hf.Gemma2Config(**GATED, head_dim=6),
    "bloom": lambda: hf.BloomConfig(**_USUAL),
    "mixtral": lambda: hf.MixtralConfig(**GATED, num_local_experts=2),
}


def tokenizer(adds_start=False):
    own = ByteLevelBPETokenizer()
    own.train_from_iterator([], special_tokens=["<s>", "<e>"], show_progress=False)
    if adds_start:
        own.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    ends = {"bos_token": "<s>", "eos_token": "<e>"}
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=own._tokenizer, chat_template=TEMPLATE, **ends
    )


def model(family="llama"):
    torch.manual_seed(0)
    return hf.AutoModelForCausalLM.from_config(CONFIGS[family]()).eval()


def switching():
    """A model that takes other rotary frequencies in a pass of more than 32 pieces."""
    switch = {"original_max_position_embeddings": 32}
    factors = {"short_factor": [1.0] * 4, "long_factor": [3.0, 5.0, 7.0, 9.0]}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, **switch, **factors}
    torch.manual_seed(0)
    return hf.Phi3ForCausalLM(hf.Phi3Config(**GATED, **switch, rope_parameters=rope)).eval()


def save(family, folder, **options):
    model(family).save_pretrained(folder)
    tokenizer(**options).save_pretrained(folder)
    return folder


def states(network, ids):
    """[layers, pieces, width], by transformers alone."""
    with torch.no_grad():
        found = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.cat(found).numpy()


def statements(count, labels=("no", "yes"), seed=0):
    """Generated rows of random letters, whose label decides the middle one."""
    drawn = torch.randint(97, 123, (count, 6), generator=torch.Generator().manual_seed(seed))
    texts = ("".join(map(chr, row)) for row in drawn.tolist())
    return [
        {
            "text": f"{text[:3]} {'ABCD'[i % len(labels)]} {text[3:]}",
            "label": labels[i % len(labels)],
        }
        for i, text in enumerate(texts)
    ]
