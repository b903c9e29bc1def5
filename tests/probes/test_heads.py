import pytest
import torch
from torch import nn

from probing.core.moments import Moments
from probing.core.site import LEXICAL, Reading, Site
from probing.encoder.view import LayerView
from probing.probes.heads import Projection, build_classifier
from probing.probes.settings import ClassifierSettings
from tests import tiny


@pytest.mark.parametrize("context", [0, 1, 2])
def test_the_projection_is_a_convolution_that_reads_no_padding(context):
    projection = Projection(6, 4, context)
    convolution = nn.Conv1d(6, 4, 1 + 2 * context, padding=context)
    convolution.weight.data = projection.linear.weight.view(4, 6, -1)
    convolution.bias.data = projection.linear.bias
    hidden = torch.randn(1, 9, 6)
    expected = convolution(hidden[:, :5].transpose(1, 2)).transpose(1, 2)
    torch.testing.assert_close(projection(hidden, torch.arange(9)[None] < 5)[:, :5], expected)


def affine(x, weights):
    return x @ next(weights).T + next(weights)


def tanh_layer(x, weights, drop):
    hidden = affine(x, weights).tanh()
    centred = hidden - hidden.mean(dim=1, keepdim=True)
    normed = centred / (centred.square().mean(dim=1, keepdim=True) + 1e-5).sqrt()
    return drop(normed * next(weights) + next(weights))


def sigmoid_layer(x, weights, drop):
    return drop(affine(x, weights)).sigmoid()


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    ("name", "hidden_layers"),
    [
        ("log_reg", []),
        ("mlp", [tanh_layer]),
        ("fancy_mlp", [tanh_layer, tanh_layer]),
        ("sigmoid_mlp", [sigmoid_layer]),
    ],
)
def test_classifiers_by_their_formulas(name, hidden_layers, is_training):
    settings = ClassifierSettings(classifier=name, classifier_hid_dim=7, classifier_dropout=0.25)
    classifier = build_classifier(settings, 5, 3, frozen=True).train(is_training)
    torch.manual_seed(0)
    for parameter in classifier.parameters():
        nn.init.normal_(parameter)
    vectors = torch.randn(20, 5)

    def drop(x):
        return x * torch.empty(20, 7).bernoulli_(0.75) / 0.75 if is_training else x

    torch.manual_seed(1)
    weights = classifier.parameters()
    hidden = vectors
    for layer in hidden_layers:
        hidden = layer(hidden, weights, drop)
    expected = affine(hidden, weights)
    assert expected.shape == (20, 3)
    assert list(weights) == []
    torch.manual_seed(1)
    torch.testing.assert_close(classifier(vectors), expected, atol=1e-4, rtol=1e-4)


def test_mix_cat_and_standardisation_by_their_formulas():
    a, b = torch.randn(2, 1, 50, 3)
    batch, plain = {"lexical": a, "layer1": b}, {"dropout": 0, "standardize": False}
    sources = LEXICAL, Site(1)
    mix = LayerView(Reading(Site("mix"), sources, mixes=True), [3, 3], **plain)
    mix.mix.weights.data, mix.mix.gamma.data = torch.tensor([1.0, 3]).log(), torch.tensor(2.0)
    torch.testing.assert_close(mix(batch), 2 * (0.25 * a + 0.75 * b))
    cat = LayerView(Reading(Site("cat"), sources), [3, 3], **plain)
    assert torch.equal(cat(batch), torch.cat([a, b], dim=-1))

    b = b * torch.tensor([1000, 1, 0]) + 7  # an outlier feature, and a constant one
    view = LayerView(Reading.at(Site(1)), [3], dropout=0, standardize=True)
    moments = Moments()
    moments.add(b)
    varies = moments.varies(torch.float16)[0]
    view.fit({Site(1): (b[0].mean(dim=0), b[0].std(dim=0), varies)})
    found = view({"layer1": b})[0]
    torch.testing.assert_close(found.mean(dim=0), torch.zeros(3))
    torch.testing.assert_close(found.std(dim=0), torch.tensor([1.0, 1, 0]))


@pytest.mark.parametrize(
    ("overrides", "projections", "extractors"),
    [
        ("classifier=mlp", 2, 2),
        ("edgeprobe_symmetric=1", 1, 1),
        ("classifier=log_reg", 0, 2),
        ("classifier=log_reg, edgeprobe_cnn_context=1", 2, 2),
        ("classifier=log_reg, classifier_span_pooling=max", 2, 2),
    ],
)
def test_what_an_edge_head_holds(bert, data_dir, overrides, projections, extractors):
    head = tiny.task_and_probe(bert, data_dir, "edges-dpr", overrides)[1].head
    assert (len(head.projections), len(head.extractors)) == (projections, extractors)
