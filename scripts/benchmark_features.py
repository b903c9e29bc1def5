"""The memory that a probe on a wide autoencoder's features takes, with the exact solver.

    python scripts/benchmark_features.py --features 16384 --rows 2000

The model and the autoencoder are random, but for one feature that fires on one word. That word is
in half of the texts, and is their label. `ranking` should put its feature first. Linux only.
"""

import argparse
import resource
import sys
import tempfile
import time

import numpy as np
import torch
import transformers as hf

import probing

_VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(1000))]
_WORD = "w0"
_WORDS_A_TEXT = 8


class Autoencoder(torch.nn.Module):
    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.directions = torch.nn.Parameter(torch.randn(features, width) / width**0.5)
        self.thresholds = torch.nn.Parameter(torch.full((features,), 2.0))

    def encode(self, vectors: torch.Tensor) -> torch.Tensor:
        return (vectors @ self.directions.T - self.thresholds).relu()


def labelled_texts(count: int, seed: int) -> list[dict[str, str]]:
    random = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        words = [f"w{n}" for n in random.integers(1, 1000, _WORDS_A_TEXT)]
        if number % 2:
            words[random.integers(_WORDS_A_TEXT)] = _WORD
        rows.append({"text": " ".join(words), "label": "yes" if number % 2 else "no"})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--features", type=int, default=16384)
    parser.add_argument(
        "--rows", type=int, default=2000, help="for training; a fifth more validate"
    )
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--folds", type=int, help="to cross-validate, with no further rows")
    args = parser.parse_args()

    torch.manual_seed(0)
    size = {"hidden_size": args.width, "intermediate_size": args.width, "num_hidden_layers": 2}
    model = hf.LlamaModel(
        hf.LlamaConfig(vocab_size=len(_VOCABULARY), num_attention_heads=4, **size)
    )
    embedding = model.embed_tokens.weight.data.normal_()[_VOCABULARY.index(_WORD)]
    tokenizer = hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(_VOCABULARY)})
    autoencoder = Autoencoder(args.width, args.features)
    planted = args.features // 3
    autoencoder.directions.data[planted] = embedding / embedding.norm()
    autoencoder.thresholds.data[planted] = embedding.norm() / 2

    splits = {"train": labelled_texts(args.rows, 0), "val": labelled_texts(args.rows // 5, 1)}
    if args.folds:
        splits = {"train": splits["train"], "folds": args.folds}
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        results = probing.run(
            model=model,
            tokenizer=tokenizer,
            tasks={"word": {"kind": "sentence", "pool_type": "mean", **splits}},
            features={1: autoencoder.encode},
            solver="exact",
            analyses=["ranking"],
            project_dir=folder,
            cuda=-1,
        )
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    first = next(row for row in results.results if row["condition"] == "top_k" and row["k"] == 1)
    print(
        f"{args.features:,} features and {args.rows:,} rows: {seconds:.0f} s of CPU, and at most "
        f"{peak / 1e9:.2f} GB resident in the whole process"
    )
    print(f"accuracy {results.best()['value']:.3f} on all the features")
    print(
        f"ranking puts feature {first['features'][0]} first, which alone gives "
        f"{first['metrics']['accuracy']:.3f}; {planted} was planted"
    )
    sys.exit(first["features"] != [planted])


if __name__ == "__main__":
    main()
