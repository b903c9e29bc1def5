from probing.config.build import load_config
from probing.settings.hocon import read
from scripts.settings_tables import PAGE, current_page


def test_base_sets_only_the_model_and_the_tasks():
    assert list(read(["base.conf"]).root) == ["input_module", "target_tasks"]


def test_base_edgeprobing_is_the_papers_probe_on_a_mix():
    config = load_config(["base_edgeprobing.conf"])
    (task,) = config.tasks.values()
    assert (task.view.layers, task.view.transformers_output_mode) == (None, "mix")
    assert task.head == load_config([], ["target_tasks=edges-dpr"]).tasks["edges-dpr"].head
    assert task.training.lr is task.training.max_epochs is None
    assert not config.notices


def test_base_roberta_fine_tunes_one_model_a_task():
    for task in load_config(["base_roberta.conf"]).tasks.values():
        assert (task.sweep.transfer_paradigm, task.view.layers) == ("finetune", None)


def test_the_manual_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run scripts/settings_tables.py"
