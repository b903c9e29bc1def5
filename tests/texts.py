"""Small generated, learnable files for masked LM, question answering and translation."""

import json
import random

SIZES = {"train": 60, "val": 20, "test": 20}
MLM = {"kind": "mlm", **{split: f"texts/{split}.txt" for split in SIZES}, "max_seq_len": 24}
MLM["overlap"] = "keep"  # Its few distinct sentences are in every split.
QA = {"kind": "qa", **{split: f"texts/{split}.json" for split in SIZES}, "max_seq_len": 16}
TRANSLATION = {"kind": "translation", "overlap": "keep"}
TRANSLATION |= {split: [f"texts/{split}.src", f"texts/{split}.tgt"] for split in SIZES}
NEW_TRANSFORMER = {"input_module": "scratch-transformer", "model_width": 32, "max_positions": 16}
NEW_TRANSFORMER |= {"encoder_layers": 2, "decoder_layers": 1, "attention_heads": 2}


def write_texts(data_dir):
    folder, generator = data_dir / "texts", random.Random(0)
    folder.mkdir()
    for split, size in SIZES.items():
        documents = (_document(generator) for _ in range(size))
        (folder / f"{split}.txt").write_text("\n\n".join(documents) + "\n")
        paragraphs = [_paragraph(generator, f"{split}{i}", i % 4 > 0) for i in range(size)]
        (folder / f"{split}.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
        rows = [
            sorted(generator.sample(range(8), generator.randint(4, 5))) for _ in range(4 * size)
        ]
        for side, shift in ("src", 0), ("tgt", 10):
            lines = (" ".join(f"w{number + shift}" for number in row) + "\n" for row in rows)
            (folder / f"{split}.{side}").write_text("".join(lines))


def _document(generator):
    """It repeats one word, which its other words therefore give away."""
    word = f"w{generator.randrange(8)}"
    return "\n".join(" ".join([word] * generator.randint(3, 6)) for _ in range(4))


def _paragraph(generator, name, answerable):
    """The answer is the one animal."""
    words = [f"w{generator.randrange(9)}" for _ in range(generator.randint(5, 30))]
    answer = generator.choice(["Cat", "dog", "bird"])
    if answerable:
        words.insert(generator.randrange(len(words) + 1), answer)
    context = " ".join(words)
    answers = [{"text": answer, "answer_start": context.index(answer)}] if answerable else []
    question = {"id": name, "question": "the red", "answers": answers}
    return {"context": context, "qas": [question | {"is_impossible": not answerable}]}
