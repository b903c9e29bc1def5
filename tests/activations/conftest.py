from functools import cache

import pytest

from tests.activations import plain


@pytest.fixture(scope="session")
def encoder_of(tmp_path_factory):
    return cache(lambda family: plain.encoder(family, tmp_path_factory.mktemp(family)))
