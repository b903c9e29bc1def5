"""The learnt mix of layers, whose gradient is written by hand."""

import torch

from probing.encoder.view import ScalarMix


def test_the_mix_and_its_gradients_equal_the_formula_under_autograd():
    torch.manual_seed(0)
    mix = ScalarMix(3)
    with torch.no_grad():
        mix.weights.normal_()
        mix.gamma.fill_(1.5)
    # A frozen layer, one that is being trained, and one that isn't contiguous.
    layers = [torch.randn(2, 5, 4), torch.randn(2, 5, 4, requires_grad=True)]
    layers.append(torch.randn(2, 5, 8)[..., :4])
    inputs = [mix.weights, mix.gamma, layers[1]]

    mixed = mix(layers)
    expected = mix.gamma * torch.einsum("l,lbpw->bpw", mix.weights.softmax(0), torch.stack(layers))

    torch.testing.assert_close(mixed, expected)
    torch.testing.assert_close(
        torch.autograd.grad(mixed.square().sum(), inputs),
        torch.autograd.grad(expected.square().sum(), inputs),
    )
