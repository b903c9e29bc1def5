"""Public data sets against their published counts, and against a third party's conversions."""

from collections import Counter

import pytest

from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from tests.samples import shared_data


def records(path, kind="edge", split="val", **settings):
    settings = DataSettings(**{"val": path, split: path}, **settings)
    return open_corpus("real", kind, settings, shared_data()).read(split)


@pytest.mark.parametrize(
    ("path", "annotation", "sentences", "targets"),
    [
        ("ud_english_ewt/en_ewt-ud-train.conllu", "upos", 12_544, 204_577),
        ("ud_english_ewt/en_ewt-ud-dev.conllu", "deprel", 2_001, 25_147),
        ("ud_english_ewt/en_ewt-ud-test.conllu", "xpos", 2_077, 25_094),
        ("ud_french_sequoia/*.conllu", "upos", 2_231 + 412 + 456, None),
        ("uner_english_ewt/*.iob2", None, 2_001 + 2_077, None),
        ("wnut17/wnut17train.conll", None, 3_394, 1_975),
        ("wnut17/emerging.*", None, 1_009 + 1_287, None),
        ("up_english_ewt/*.conllu", None, 2_002 + 2_077, None),
        ("gum/const/*.ptb", "constituents", 4_636, None),
        ("gum/ontogum/conllu/*.conllu", "coref", 4_636, None),
        ("edge_json/spr2/*.json", None, 2_226 + 291 + 276, 4_925 + 630 + 582),
        ("edge_json/ud_ewt_2.2/*.json", None, 2_000 + 2_075, 25_110 + 25_049),
    ],
)
def test_edge_counts(path, annotation, sentences, targets):
    counts = [len(record.targets) for record in records(path, annotation=annotation)]
    assert len(counts) == sentences
    assert targets in (None, sum(counts))


@pytest.mark.parametrize(
    ("path", "split", "sentences"),
    [
        ("senteval_format_tr/bigram_shift.txt", "train", 8_002),
        ("senteval_format_tr/sentence_length.txt", "train", 10_000),
        ("senteval_format_tr/subj_number.txt", "val", 500),
        ("senteval_format_tr/word_content.txt", "test", 1_000),
        ("rusenteval/gapping.txt", "val", 1_649),
        ("xprobe_en/*/va.txt", "val", 8 * 10_000 + 4_998),
        ("glue/WNLI/train.tsv", "train", 635),
        ("glue/QNLI/dev.tsv", "val", 5_732),
    ],
)
def test_sentence_counts(path, split, sentences):
    assert sum(1 for _ in records(path, "sentence", split)) == sentences


def test_an_unlabelled_test_set_needs_no_key():
    settings = DataSettings(train="glue/WNLI/train.tsv", test="glue/WNLI/test.tsv")
    test = open_corpus("real", "sentence", settings, shared_data()).read("test")
    assert [(record.label, bool(record.pair)) for record in test] == [(None, True)] * 146


def test_dependencies_equal_jiants_conversion_which_lost_two_sentences():
    stem = "edge_json/ud_ewt_2.2/en_ewt-ud-dev"
    ours, theirs = (
        Counter((r.words, r.targets) for r in records(f"{stem}.{ending}", annotation=annotation))
        for ending, annotation in (("conllu", "deprel"), ("json", None))
    )
    [(words, targets)] = theirs - ours
    # jiant's script read a double backslash as a single one.
    restored = (tuple(word.replace("\\", "\\\\") for word in words), targets)
    assert restored in ours - theirs
    assert (ours.total(), theirs.total(), (ours - theirs).total()) == (2_002, 2_000, 3)


def test_semeval_equals_jiants_conversion():
    ours, theirs = (
        {r.to_json()["info"]["id"]: (r.words, r.targets) for r in records(path)}
        for path in ("semeval2010_task8/T*.TXT", "edge_json/semeval/*.json")
    )
    assert len(ours) == 8_000 + 2_717
    assert ours == theirs


def test_both_layouts_of_ontogum_give_the_same_pairs_within_sentences():
    name = "GUM_academic_art"
    [document] = records(f"gum/ontogum/conll/{name}.conll", annotation="coref")
    labels = {target.spans: target.labels for target in document.targets}
    offset = 0
    for sentence in records(f"gum/ontogum/conllu/{name}.conllu", annotation="coref"):
        end = offset + len(sentence.words)
        expected = {
            tuple((a - offset, b - offset) for a, b in spans): label
            for spans, label in labels.items()
            if all(offset <= a and b <= end for a, b in spans)
        }
        assert dict(sentence.targets) == expected
        offset = end
    assert offset == len(document.words)
