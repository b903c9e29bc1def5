"""For whoever has a GPU: time two sweeps and a job of chats, and print the table for the manual.

    python scripts/benchmark_gpu.py

It needs no network. The weights are random, in the shapes of BERT-base and of a 7B Llama. The
corpus is generated, with EWT's numbers of sentences, words and tags, and so are the chats. A job's
time is that of its stages, from encoding to scoring: start-up, loading and reading the data are
left out.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import generated_chats
import numpy as np
import torch
from sweep_rivals import pad, sorted_batches
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import AutoModel, BertConfig, BertTokenizer, LlamaConfig, PreTrainedTokenizerFast

import probing

SENTENCES = {"train": 12_544, "val": 2_001, "test": 2_077}
WORDS, TAGS, MEAN_LENGTH = 20_000, 17, 15.3
SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
SMALL |= {"num_hidden_layers": 4}
SYSTEM_WORDS = 20


class Stages(logging.Handler):
    """Adds up the seconds that a run logs for each of its stages."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()

    def emit(self, record: Any) -> None:
        if " took " in record.msg:
            self.seconds[record.args[0].split()[0]] += record.args[1]


def write_corpus(folder: Path, share: float) -> list[str]:
    """Words follow Zipf's law, and nine in ten have their usual tag. Returns the texts."""
    random, texts = np.random.default_rng(0), []
    for split, count in SENTENCES.items():
        with (folder / f"{split}.json").open("w", encoding="utf-8") as file:
            for length in 1 + random.poisson(
                random.gamma(2, (MEAN_LENGTH - 1) / 2, round(share * count))
            ):
                words = (WORDS ** random.random(length)).astype(int)
                tags = np.where(random.random(length) < 0.9, words, np.roll(words, 1)) % TAGS
                targets = [{"span1": [i, i + 1], "label": f"T{t}"} for i, t in enumerate(tags)]
                texts.append(" ".join(f"w{word}" for word in words))
                file.write(json.dumps({"text": texts[-1], "targets": targets}) + "\n")
    return texts


@torch.inference_mode()
def bare_pass(model: Any, encodings: list[Any]) -> float:
    batches = [pad(encodings, rows) for rows in sorted_batches(encodings)]
    batches = [{key: each.to(model.device) for key, each in batch.items()} for batch in batches]
    model(**batches[0]).last_hidden_state.sum().item()
    start = time.perf_counter()
    for batch in batches:
        output = model(**batch, output_hidden_states=True, use_cache=False)
    output.last_hidden_state.sum().item()  # which waits for the device
    return time.perf_counter() - start


def sweep_row(name: str, model: Any, share: float) -> str:
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(WORDS))]
    tokenizer = BertTokenizer({piece: i for i, piece in enumerate(pieces)})
    with tempfile.TemporaryDirectory() as folder:
        texts = write_corpus(Path(folder), share)
        floor = bare_pass(model, tokenizer(texts).encodings)
        task = {"kind": "edge"} | {split: f"{folder}/{split}.json" for split in SENTENCES}
        seconds = timed_stages(model, tokenizer, task, folder)
    return table_row(f"{name}, {len(texts):,} sentences", floor, seconds)


def chat_row(name: str, model: Any, count: int) -> str:
    tokenizer = chat_tokenizer()
    chats = generated_chats.chats(count, SYSTEM_WORDS)
    encodings = generated_chats.encodings_of(tokenizer, chats)
    floor = bare_pass(model, encodings)
    with tempfile.TemporaryDirectory() as folder:
        task = generated_chats.write_task(chats, Path(folder))
        seconds = timed_stages(model, tokenizer, task, folder)
    share = generated_chats.pieces_in_tree(encodings) / sum(map(len, encodings))
    return table_row(f"{name}, {count:,} chats, {share:.0%} of them in the tree", floor, seconds)


def chat_tokenizer() -> Any:
    words = {*generated_chats.WORDS, *generated_chats.OPENING, *generated_chats.VERDICTS}
    pieces = ["<unk>", "<s>", "<e>", "system", "user", "assistant", *sorted(words)]
    backend = Tokenizer(WordLevel({piece: i for i, piece in enumerate(pieces)}, "<unk>"))
    backend.pre_tokenizer = Whitespace()
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "<e>"}
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=generated_chats.TEMPLATE, **special
    )


def timed_stages(model: Any, tokenizer: Any, task: dict[str, str], folder: str) -> Counter[str]:
    is_gpu = model.device.type == "cuda"
    stages = Stages()
    logger = logging.getLogger("probing.progress")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(stages)
    results = probing.run(
        model=model,
        tokenizer=tokenizer,
        tasks={"job": task},
        project_dir=folder,
        layers="all",
        classifier="log_reg",
        precision="bf16" if is_gpu else "fp32",
        cuda=0 if is_gpu else -1,
    )
    logger.removeHandler(stages)
    assert results.folder is not None
    for line in (results.folder / "log.log").read_text(encoding="utf-8").splitlines():
        if "going on with" in line:  # a shortcut that the audit refused, or a smaller batch
            print(line, file=sys.stderr)
    return stages.seconds


def table_row(job: str, floor: float, stages: Counter[str]) -> str:
    total = sum(stages.values())
    encoding = stages["Encoding"]
    seconds = " | ".join(f"{each:.2f} s" for each in (floor, encoding, total - encoding, total))
    return f"| {job} | {seconds} | {encoding / floor:.2f} | {total / floor:.2f} |"


def random_model(config: Any, device: torch.device) -> Any:
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    with device:
        return AutoModel.from_config(config, dtype=dtype).eval()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--share", type=float, default=0.1, help="of the corpus, for the 7B shape")
    parser.add_argument("--chats", type=int, default=2_400)
    parser.add_argument("--small", action="store_true", help="narrow models, to try it on a CPU")
    parser.add_argument(
        "--tests", action=argparse.BooleanOptionalAction, help="then run `pytest -m gpu`"
    )
    args = parser.parse_args()
    if not (torch.cuda.is_available() or args.small):
        parser.error("torch finds no GPU; --small tries the script without one")
    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    sizes = SMALL if args.small else {}
    suffix = ", narrowed" if args.small else ""
    print(
        f"| {card} | Bare pass | Encoding and storing | Fitting and scoring | Job "
        "| Encoding / bare | Job / bare |"
    )
    print("|---|---|---|---|---|---|---|")
    bert = random_model(BertConfig(**sizes), device)
    print(sweep_row(f"BERT-base{suffix}", bert, args.share if args.small else 1), flush=True)
    llama = random_model(LlamaConfig(**sizes), device)
    print(chat_row(f"7B{suffix}", llama, args.chats), flush=True)
    print(sweep_row(f"7B{suffix}", llama, args.share), flush=True)
    if not args.tests:
        return 0
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
    return subprocess.run(tests, cwd=Path(__file__).parent.parent, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
