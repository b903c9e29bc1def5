import gc
import os
import shutil

# Before torch loads: tests run in parallel, and their tensors are tiny.
os.environ["OMP_NUM_THREADS"] = "1"
for variable in ("JIANT_PROJECT_PREFIX", "JIANT_DATA_DIR"):
    os.environ.pop(variable, None)
# Runs write and sync many small files, which is faster in memory.
if os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 4 * 2**30:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
gc.set_threshold(50_000, 20, 100)

import pytest  # noqa: E402

from tests.samples import write_catalogue_data  # noqa: E402
from tests.texts import write_texts  # noqa: E402

# The folders and files of tests/ that get the marker `quick`.
QUICK = {"activations", "config", "files", "hocon", "release", "results"}
QUICK |= {"test_architecture.py", "test_notice_table.py"}
LONGEST = {"test_simulated", "test_distributed", "test_main", "test_qa", "test_resume", "test_run"}
LONGEST |= {"test_known_answers", "test_launchers", "test_mlm", "test_translation"}


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """Small files for jiant's 21 task names, and for the kinds that train a whole model."""
    folder = tmp_path_factory.mktemp("data")
    write_catalogue_data(folder)
    write_texts(folder)
    return folder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """The folder of a random BERT with two layers."""
    from tests.tiny import save_model

    return save_model("bert", tmp_path_factory.mktemp("bert"))


@pytest.fixture
def defaults(bert, data_dir, tmp_path):
    """Keywords for a short run of the tiny model, with small MLPs and gradient descent."""
    paths = {"input_module": bert, "data_dir": data_dir, "project_dir": tmp_path / "runs"}
    probe = {"classifier": "mlp", "classifier_hid_dim": 16, "solver": "sgd"}
    return {**paths, **probe, "max_epochs": 3, "batch_size": 16, "cuda": -1}


@pytest.fixture
def run(defaults):
    import probing

    return lambda *arguments, **settings: probing.run(*arguments, **defaults | settings)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a random chat model with three layers, and its head."""
    from tests.decoders import save

    return save("llama", tmp_path_factory.mktemp("llama"))


@pytest.fixture
def linear(llama, tmp_path):
    """Keywords for exact linear probes on that model, with nothing rounded in the store."""
    paths = {"model": llama, "project_dir": tmp_path / "runs", "data_dir": tmp_path}
    return {**paths, "classifier": "log_reg", "cache_dtype": "fp32", "cuda": -1}


def pytest_collection_finish():
    gc.freeze()  # What the imports made stays to the end, so no collection need visit it.


def pytest_itemcollected(item):
    place = item.path.relative_to(item.config.rootpath / "tests").parts[0]
    if place in QUICK:
        item.add_marker("quick")


def pytest_collection_modifyitems(items):
    """Start with the longest files, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in LONGEST)


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        import torch

        needed = marker.args[0] if marker.args else 1
        if torch.cuda.device_count() < needed:
            pytest.skip(f"needs {needed} GPU(s), and {torch.cuda.device_count()} are here")
