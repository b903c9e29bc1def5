import pytest


@pytest.fixture(autouse=True)
def _empty_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("JIANT_PROJECT_PREFIX", "JIANT_DATA_DIR", "WORD_EMBS_FILE"):
        monkeypatch.delenv(variable, raising=False)
