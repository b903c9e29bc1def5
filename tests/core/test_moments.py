import numpy as np
import pytest
import torch

from probing.core.moments import Moments

pytestmark = pytest.mark.quick


def test_streamed_moments_equal_numpys_far_from_the_origin():
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 500, 4)) + 1e7
    z = random.normal(size=(500, 3)) + x[0, :, :3]
    moments = Moments(full=True)
    for rows in np.array_split(np.arange(500), 7):
        moments.add(torch.tensor(x[:, rows]), torch.tensor(z[rows]))
    for layer in range(2):
        joint = np.cov(np.hstack([x[layer], z]).T, bias=True)
        np.testing.assert_allclose(moments.mean[layer], x[layer].mean(axis=0), rtol=1e-14)
        np.testing.assert_allclose(moments.covariance[layer], joint[:4, :4], atol=1e-9)
        np.testing.assert_allclose(moments.variance[layer], joint.diagonal()[:4], atol=1e-9)
        np.testing.assert_allclose(moments.cross[layer], joint[:4, 4:], atol=1e-9)
    np.testing.assert_allclose(moments.label_variance, z.var(axis=0), atol=1e-9)


def test_a_feature_is_constant_if_it_differs_by_no_more_than_its_types_rounding():
    step = 2.0**-10  # between neighbouring fp16 numbers from 1 to 2
    vectors = torch.tensor([[1.5, 1.5, 1.5], [1.5, 1.5 + step, 1.5 + 8 * step]]).repeat(5, 1)
    moments = Moments()
    moments.add(vectors)
    assert moments.varies(torch.float16).tolist() == [False, False, True]
    assert moments.varies(torch.float32).tolist() == [False, True, True]
