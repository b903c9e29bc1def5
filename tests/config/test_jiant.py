import os
import re
from pathlib import Path

import pytest

from probing.config import jiant, keys
from probing.config.build import load_config
from probing.errors import UserError

DATA = Path(os.environ.get("PROBING_TEST_DATA", Path(__file__).parents[3] / "shared/data"))
KEY_LIST = DATA.resolve().parent / "jiant_keys.tsv"

LOOP = (
    "max_vals=0, exp_name=edges-check, batch_size=2, reload_vocab=1, do_pretrain=0, "
    "do_target_task_training=1, do_full_eval=1, lr=5e-6, dropout=0.1, random_seed=42, "
    "input_module=roberta-large, pretrain_tasks={0} ,target_tasks={0}, run_name={0}, "
    "val_interval=100,target_train_val_interval=50, max_vals=1, target_train_max_vals=1"
)
OWN_DEFAULTS = """
project_dir = ${JIANT_PROJECT_PREFIX}  // unset
data_dir = ${JIANT_DATA_DIR}
word_embs_file = ${WORD_EMBS_FILE}
exp_name = e
run_name = r
exp_dir = ${project_dir}"/"${exp_name}"/"
run_dir = ${project_dir}"/"${exp_name}"/"${run_name}
pretrain_tasks = sst
target_tasks = glue
input_module = ""
sent_enc = rnn
reload_data = 0
use_classifier = ""
pytorch_transformers_output_mode = "none"
pytorch_transformers_max_layer = -1
s2s { attention = "Bahdanau" }
glue-diagnostic { use_classifier = "mnli" }
mnli_lr = 0.1
tmpl { pair_attn = 0, max_vals = 100, val_interval = 500 }
edges-dpr = ${tmpl}
"""
CHOICES = "input_module=gpt2, sent_enc=none, do_pretrain=0, target_tasks=edges-dpr"


@pytest.mark.parametrize("name", ["edges-spr1", "edges-spr2", "se-probing-bigram-shift"])
def test_a_shell_loop_of_jiants(name, tmp_path):
    config = load_config(["config/base_roberta.conf"], [LOOP.format(name)])
    task = config.tasks[name]
    assert config.paths.run_dir == tmp_path / "runs/edges-check" / name
    assert (config.phases.pretrain_tasks, config.phases.target_tasks) == ((), (name,))
    assert (task.training.max_vals, task.training.val_interval, task.training.lr) == (1, 50, 5e-6)
    assert (task.sweep.transfer_paradigm, task.head.classifier) == ("finetune", "log_reg")


def test_a_users_copy_of_jiants_defaults(tmp_path):
    Path("defaults.conf").write_text(OWN_DEFAULTS)
    flat = "edges-dpr_lr=0.5, edges-dpr_max_vals=7, transformers_output_mode=mix"
    config = load_config(["defaults.conf"], [CHOICES, flat])
    task = config.tasks["edges-dpr"]
    assert (config.paths.run_dir, config.paths.data_dir) == (tmp_path / "runs/e/r", tmp_path)
    assert (task.training.lr, task.training.max_vals) == (0.5, 100)
    assert task.view.transformers_output_mode == "mix"
    assert "run_dir" not in config.resolved and "exp_dir" not in config.resolved
    assert config.remarks[-1].endswith("word_embs_file, sent_enc, reload_data, edges-dpr.pair_attn")


def test_a_config_that_includes_the_bundled_defaults():
    Path("a.conf").write_text('include "../defaults.conf"\nedges-dpr.max_vals = 3')
    task = load_config(["a.conf"], [CHOICES]).tasks["edges-dpr"]
    assert (task.training.max_vals, task.training.val_interval) == (3, 100)
    assert (task.training.optimizer, task.training.lr) == ("adam", 1e-4)
    assert task.head == load_config([], [CHOICES, "start_token=0"]).tasks["edges-dpr"].head


@pytest.mark.parametrize(
    ("override", "notice"),
    [
        ("target_train_max_vals=2", "edges-dpr.max_vals is 100: .* target_train_max_vals"),
        ("classifier_dropout=0", "edges-dpr.classifier_dropout is 0.3"),
        ("classifier_dropout=0.3, edges-dpr.max_vals=2, target_train_max_vals=3, lr=1", None),
        ("max_vals=2, pretrain_tasks=edges-dpr, transfer_paradigm=none", None),
        ("max_vals=2, pretrain_tasks=edges-dpr", "pretraining trains heads and not the encoder"),
    ],
)
def test_an_override_that_changes_nothing_is_pointed_out(override, notice):
    notices = load_config(
        ["defaults.conf"], ["input_module=m, target_tasks=edges-dpr", override]
    ).notices
    assert len(notices) == bool(notice)
    assert all(re.search(notice, text) for text in notices)


def test_every_key_of_jiants_is_known_and_its_default_accepted():
    if not KEY_LIST.is_file():
        pytest.skip(f"jiant's list of keys is not at {KEY_LIST}")
    defaults = dict(line.split("\t") for line in KEY_LIST.read_text().splitlines()[1:])
    Path("a.conf").write_text("".join(f'{key} = "{value}"\n' for key, value in defaults.items()))
    config = load_config(["a.conf"], [CHOICES])
    assert config.notices == ()
    without_effect = set(config.remarks[-1].partition(": ")[2].split(", "))
    assert defaults.keys() - without_effect <= keys.global_keys() | {"use_classifier"}
    assert without_effect <= jiant.KEYS_WITHOUT_EFFECT


@pytest.mark.parametrize(
    "override",
    [
        *["input_module=elmo", "input_module=fastText", "input_module=scratch", "sent_enc=rnn"],
        *["cove=1", "char_embs=true", "n_layers_highway=2", "tokenizer=MosesTokenizer"],
        *["load_eval_checkpoint=a/model_*.th", "optimizer=adagrad", "trainer_type=other"],
        *["target_tasks=glue", "pretrain_tasks=mnli"],
    ],
)
def test_what_is_missing_is_refused_by_name(override):
    key, value = override.split("=")
    with pytest.raises(UserError) as error:
        load_config([], [override])
    assert key in str(error.value) and repr(value) in str(error.value)
