"""The structural probe: on vectors that are built from trees, and its metrics against plain
code."""

import itertools

import numpy as np
import pytest
import torch
import transformers as hf
from scipy.stats import spearmanr

import probing
from tests import tiny


def random_heads(random, length):
    order = random.permutation(length)
    heads = np.zeros(length, int)
    for i in range(1, length):
        heads[order[i]] = order[random.integers(i)] + 1
    return heads.tolist()


def ancestors(heads, word):
    return {word} | (ancestors(heads, heads[word] - 1) if heads[word] else set())


def write_trees(path, sentences):
    """Each sentence is its words, their heads and their tags."""
    lines = [
        "".join(
            f"{i}\t{word}\t{word}\t{tag}\t_\t_\t{head}\t{'dep' if head else 'root'}\t_\t_\n"
            for i, (word, head, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for sentence in sentences
    ]
    path.write_text("\n".join(lines) + "\n")
    return {"t": {"kind": "structural", "train": path, "val": path}}


@pytest.mark.parametrize("annotation", ["distance", "depth"])
def test_vectors_built_from_the_trees_give_them_back(linear, tmp_path, annotation):
    """A word's vector has a 1 for each edge on its path from the root."""
    random, network = np.random.default_rng(0), hf.LlamaModel(tiny.CONFIGS["llama"]())
    sentences, table = [], network.embed_tokens.weight.data
    for number in range(30):
        words, heads = [f"w{9 * number + i}" for i in range(9)], random_heads(random, 9)
        for i, word in enumerate(words):
            row = table[tiny.VOCABULARY.index(word)]
            row[:] = torch.randn(32) * (torch.arange(32) >= 9)
            row[[j for j in ancestors(heads, i) if heads[j]]] = 1
        sentences.append((words, heads, ["X"] * 9))
    tasks = write_trees(tmp_path / "a.conllu", sentences)
    tasks["t"] |= {"annotation": annotation, "overlap": "keep"}
    given = {"model": network, "tokenizer": tiny.tokenizer()}
    results = probing.run(**linear | given, tasks=tasks, layers=[0], analyses=["baselines"])
    metric = "uuas" if annotation == "distance" else "root_accuracy"
    assert tiny.scores(results, metric=metric) == {0: 1}
    assert tiny.scores(results, "val", "chain", metric)["none"] < 0.4
    assert tiny.scores(results, "val", "random", metric)[0] < 0.7
    words, heads, _ = sentences[0]
    (found,) = probing.load_probe(results.folder, "t", cuda=-1, **given).predict([words])
    if annotation == "distance":
        assert found == sorted(tuple(sorted((i, h - 1))) for i, h in enumerate(heads) if h)
        assert 'class="trees' in (results.folder / "examples.html").read_text()
    else:
        assert found == pytest.approx([len(ancestors(heads, i)) - 1 for i in range(9)], abs=0.4)


def spanning_tree(distances, kept):
    """By Kruskal; of equal edges, the first."""
    parts, edges = {word: word for word in kept}, set()
    for a, b in sorted(itertools.combinations(kept, 2), key=lambda edge: distances[edge]):
        if (old := parts[b]) != (new := parts[a]):
            edges.add((a, b))
            parts = {word: new if part == old else part for word, part in parts.items()}
    return edges


@pytest.mark.parametrize("annotation", ["distance", "depth"])
def test_metrics_with_ties_punctuation_and_lone_words(bert, tmp_path, annotation):
    random = np.random.default_rng(1)
    lengths = [1, 1, 2, 3, *random.integers(4, 9, 40)]
    tags = [random.choice(["X", "X", "PUNCT"], n).tolist() for n in lengths]
    tags[:4] = [["X"], ["PUNCT"], ["PUNCT"] * 2, ["PUNCT", "X", "PUNCT"]]
    sentences = [
        (["cat"] * n, random_heads(random, n), t) for n, t in zip(lengths, tags, strict=True)
    ]
    write_trees(tmp_path / "a.conllu", sentences)
    block = f"t {{kind=structural, annotation={annotation}, train=a.conllu, val=a.conllu}}"
    task = tiny.task_and_probe(bert, tmp_path, "t", block)[0]
    vectors = [random.integers(0, 3, (n, 3)).astype(np.float32) for n in lengths]  # many ties
    right, total, by_length = 0, 0, {}
    for x, (_, heads, own) in zip(vectors, sentences, strict=True):
        kept = [i for i, tag in enumerate(own) if tag == "X"]
        above = [ancestors(heads, i) for i in range(len(x))]
        if annotation == "distance":
            found, true = (
                ((x[:, None] - x) ** 2).sum(-1),
                [[len(a ^ b) for b in above] for a in above],
            )
            gold = {(a, b) for a, b in itertools.combinations(kept, 2) if true[a][b] == 1}
            right, total = right + len(gold & spanning_tree(found, kept)), total + len(gold)
        else:
            found, true = [(x**2).sum(-1)], [[len(a) for a in above]]
            if heads.index(0) in kept:
                right, total = (
                    right + (min(kept, key=found[0].__getitem__) == heads.index(0)),
                    total + 1,
                )
        if len(x) >= 5:
            pairs = zip(found, true, strict=True)
            by_length.setdefault(len(x), []).extend(
                spearmanr(a, b)[0] if np.ptp(a) else 0 for a, b in pairs
            )
    score = task.score_outputs(task.splits["val"], np.concatenate(vectors))
    expected = [right / total, np.mean([np.mean(each) for each in by_length.values()])]
    assert (score.n, list(score.metrics.values())) == (44, pytest.approx(expected))
