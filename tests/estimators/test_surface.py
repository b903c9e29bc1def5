"""The bag of words and the length, on texts and labels alone."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from probing.estimators.surface import SurfaceModel, bag_of_words, length, terms_of


def noise(count, symbols, size, joiner=" "):
    random = np.random.default_rng(0)
    return [joiner.join(random.choice(symbols, size)) for _ in range(count)]


def predicted(describe, texts, gold, loss="softmax", chooses=True):
    """For the last 20 texts, from the others."""
    passages = [(text,) for text in texts]
    inputs, asked = describe(passages[:-20], passages[-20:], gold.shape[1])
    is_inner = (np.arange(len(texts) - 20) % 5 == 0) & chooses
    return SurfaceModel(loss, False).predict(inputs, gold[:-20], is_inner, asked)


def test_terms_are_words_signs_and_runs_of_unspaced_characters():
    assert terms_of("I SAW Łódź? हिन्दी 👍") == ["i", "saw", "łódź", "?", "हिन्दी", "👍"]
    assert terms_of("to東京都") == ["to", "東", "京", "都", "東京", "京都", "東京都"]


def test_with_nothing_to_choose_on_it_is_scikit_learns_default():
    texts = noise(60, [f"w{n}" for n in range(30)], 5)
    labels = np.arange(60) % 2
    counts = CountVectorizer(binary=True).fit(texts[:40])
    model = LogisticRegression().fit(counts.transform(texts[:40]), labels[:40])
    logits = predicted(bag_of_words, texts, np.eye(2)[labels], chooses=False)
    expected = model.decision_function(counts.transform(texts[40:]))
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], expected, atol=0.01)


@pytest.mark.parametrize(
    ("symbols", "joiner", "word"),
    [
        ([f"w{n}" for n in range(400)], " ", " sorry "),
        (list("東京大学山川田中本日"), "", "東京都"),
        (list("กขคงจฉชซ"), "", "ขอโทษ"),
    ],
)
def test_one_word_is_found_in_long_texts_of_any_script(symbols, joiner, word):
    labels = np.arange(60) % 2
    halves = zip(noise(60, symbols, 100, joiner), labels, strict=True)
    texts = [text[:50] + word * label + text[50:] for text, label in halves]
    logits = predicted(bag_of_words, texts, np.eye(2)[labels])
    assert logits.argmax(axis=1).tolist() == labels[-20:].tolist()


def test_length_gives_classes_several_labels_and_values():
    sizes = 2 + 4 * (np.arange(60) % 3)
    texts = ["a " * size for size in sizes]
    classes = np.eye(4)[sizes // 4]  # The last never occurs.
    assert (predicted(length, texts, classes).argmax(axis=1) == sizes[-20:] // 4).all()
    labels = np.column_stack([sizes > 2, sizes > 6, sizes > 99])
    assert ((predicted(length, texts, labels, "sigmoid") > 0) == labels[-20:]).all()
    values = predicted(length, texts, sizes[:, None] / 4, "mse")
    np.testing.assert_allclose(values[:, 0], sizes[-20:] / 4, atol=0.02)
