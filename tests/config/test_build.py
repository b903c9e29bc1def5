import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import Field

from probing.config.build import load_config, load_folders, load_tasks
from probing.config.catalogue import load_catalogue
from probing.errors import UserError
from probing.experiment.kinds import KINDS, Kind
from probing.hocon.parse import dump
from probing.training.settings import KindSettings

ROOT = Path(__file__).parents[2]
OWN_TASK = "target_tasks=mine, mine { kind = edge, format = conllu, train = a//b+@/*.conllu }"
PRETRAIN = "pretrain_tasks=edges-dpr,edges-spr1"


def load(*overrides):
    return load_config([], overrides)


def only_task(*overrides):
    (task,) = load(*overrides).tasks.values()
    return task


@pytest.mark.parametrize("name", ["10d", "12h_test", "007", "1.10", "run#1", "org/model", "a, b"])
def test_run_names_stay_as_typed(name):
    config = load(f"run_name={name}, lr=2")
    assert config.paths.run_name == name
    assert config.pretraining.lr == 2


@pytest.mark.parametrize("form", ["{},{}", '"{},{}"', "[{}, {}]", '"[{}, {}]"', "{}, {} "])
def test_list_forms(form):
    tasks = ("edges-dpr", "edges-spr1")
    config = load(f"target_tasks={form.format(*tasks)}, lr=1e-3, cuda={form.format(0, 1)}")
    assert (config.phases.target_tasks, config.devices.cuda) == (tasks, (0, 1))
    assert config.tasks["edges-dpr"].training.lr == 1e-3


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("lr=1 ,lr=.00001", 1e-5),
        ("list_params=1", True),
        ("load_model=false", False),
        ("pretrain_tasks=none", []),
        ('pretrain_tasks=""', []),
        ("layers=3", [3]),
        ("layers=0,6", [0, 6]),
        ("layers=none", None),
        ("seeds=7", [7]),
        ("cuda=-1", []),
        ("cuda=0", [0]),
        ("write_preds=1", ["val", "test"]),
        ("write_preds=0", []),
        ("write_preds=test,test", ["test"]),
        ("max_grad_norm=none", "none"),
        ("tokenizer=${input_module}", "auto"),
        ("transformers_output_mode=none", "top"),
        ("classifier_span_pooling=x,y,x*y", "x,y,x*y"),
        ("classifier_span_pooling=a.b:C", "a.b:C"),
        ("weighting_method=power_0.75", "power_0.75"),
        ("early_stopping_method=macro_avg", "auto"),
        ("write_preds=val", ["val"]),
        ("analyses=mdl", ["mdl"]),
        ("patience=${batch_size}", 64),
        ("run_name=${exp_name}-${random_seed}", "my-experiment-1234"),
        ("run_name=${size}, size=big", "big"),
    ],
)
def test_values(override, expected):
    assert load(override).resolved.get(override.partition("=")[0]) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("batch_sise=3", "unknown setting 'batch_sise' in --overrides; did you mean 'batch_size'?"),
        ("generated-pos.dropuot=0", "did you mean 'dropout'?"),
        ("target_tasks=edges-dprr", "did you mean 'edges-dpr'?"),
        ("target_tasks=mine, mine.train=a", "has no `kind`"),
        ("target_tasks=mine, mine.kind=egde", "did you mean 'edge'?"),
        ('target_tasks="a/b", "a/b".kind=edge', "file names"),
        ("target_tasks=g, groups.g=[g]", "contains itself"),
        ("optimizer=bert-adam", "did you mean 'bert_adam'?"),
        ("layers=alll", "did you mean 'all'?"),
        ("weighting_method=proportinal", "did you mean 'proportional'?"),
        ("weighting_method=softmax_0", "softmax_<temperature>"),
        ("scaling_method=max_invers", "did you mean 'max_inverse'?"),
        (f"{PRETRAIN}, scaling_method=max_epoch_1_2_3", "one number for each"),
        (f"{PRETRAIN}, early_stopping_method=edges-dp", "did you mean 'edges-dpr'?"),
        ("classifier_span_pooling=atn", "did you mean 'attn'?"),
        ("classifier_span_pooling=x,z", "x,y"),
        ("target_tasks=edges-dpr, pool_type=maen", "did you mean 'mean'?"),
        ("target_train_max_vals=x", "target_train_max_vals = 'x' should be a whole number"),
        ("pretrain_data_fraction=2", "pretrain_data_fraction = '2'"),
        ("lr=nan", "finite"),
        ("lr=inf", "finite"),
        ("lr=[1]", "should be a number"),
        ("layers=8-4", "ranges that run upward"),
        ("layers=[]", "empty"),
        ("seeds=1,1", "only once"),
        ("cuda=0,0", "only once"),
        ("cuda=0,-1", "greater than or equal to 0"),
        ("run_name=run #1, lr=2", "would hide settings"),
        ("run_name=a, do_pretrain", "key=value"),
        ("run_name=../a", "set run_dir"),
        ("run_name=" + "a" * 300, "too long"),
        ("project_dir=[a]", "one path"),
        ("generated-pos.input_module=gpt2", "applies to the whole run"),
        ("generated_pos.lr=1", "did you mean 'generated-pos'?"),
        ("generated-pos.pool_type=max", "is for sentence tasks"),
        ("generated-pos=3", "should be a block"),
        ("train=a.json", "belongs in a task's block"),
        ("generated-pos.use_classifier=generated-agreement", "not of kind edge"),
        ("generated-pos.use_classifier=edges-dprr", "did you mean 'edges-dpr'?"),
        ("input_module=", "input_module is not set"),
    ],
)
def test_errors_give_the_place_and_a_remedy(override, message):
    with pytest.raises(UserError, match="--overrides") as error:
        load(override)
    assert message in str(error.value)


def test_an_error_in_a_template_points_at_the_template():
    Path("a.conf").write_text("t { lr = fast }\n\ngenerated-pos = ${t}")
    with pytest.raises(UserError, match=r"^a\.conf:1: generated-pos\.lr = 'fast'"):
        load_config(["base.conf", "a.conf"])


@pytest.mark.parametrize("off", ["target_tasks=none", "do_target_task_training=0, do_full_eval=0"])
def test_a_run_needs_something_to_do(off):
    with pytest.raises(UserError, match="nothing to do"):
        load(off)


def test_precedence():
    layers = ["target_tasks=edges-dpr", "classifier_dropout=0.4", "edges-dpr.classifier_dropout=0"]
    assert only_task(OWN_TASK).head.classifier_dropout == 0.2
    assert only_task(*layers[:1]).head.classifier_dropout == 0.3
    assert only_task(*layers[:2]).head.classifier_dropout == 0.4
    assert only_task(*reversed(layers)).head.classifier_dropout == 0


def test_each_phase_has_its_own_length():
    config = load(
        "max_vals=1, val_interval=2, pretrain_data_fraction=0.5, target_train_max_vals=4",
        "generated-pos { max_vals = 7, target_train_val_interval = 8, lr = 1 }",
    )
    groups = [config.pretraining, *(task.training for task in config.tasks.values())]
    assert [(g.max_vals, g.val_interval, g.training_data_fraction, g.lr) for g in groups] == [
        (1, 2, 0.5, None),
        (7, 8, 1, 1),
        (4, None, 1, None),
    ]


@pytest.mark.parametrize(
    ("override", "layers", "is_unread"),
    [
        ("", "all", False),
        ("transformers_output_mode=none, transformers_max_layer=-1", "all", False),
        ("transformers_output_mode=top", None, False),
        ("transformers_max_layer=3", None, False),
        ("transformers_output_mode=mix, layers=2", (2,), True),
    ],
)
def test_layers_and_output_mode(override, layers, is_unread):
    config = load(override)
    assert config.tasks["generated-pos"].view.layers == layers
    assert len(config.remarks) == is_unread


def test_what_is_outside_the_run_is_not_checked():
    config = load("do_pretrain=0, pretrain_tasks=sst, edges-dpr { lr = fast, x = ${UNSET} }")
    assert config.phases.pretrain_tasks == config.notices == ()


def test_a_key_of_jiants_in_a_block_is_logged():
    (line,) = load("generated-pos.pair_attn=0").remarks
    assert "generated-pos.pair_attn" in line


def test_a_borrowed_classifier_brings_its_task():
    config = load(OWN_TASK, "mine.use_classifier=edges-dpr")
    assert list(config.tasks) == ["mine", "edges-dpr"]
    assert config.phases.target_tasks == ("mine",)


def test_groups_expand_in_order_without_repeats():
    config = load("groups.two=edges-dpr,generated, target_tasks=generated-pos,two")
    assert config.phases.target_tasks == ("generated-pos", "edges-dpr", "generated-agreement")


def test_every_task_and_group_of_the_catalogue_loads():
    catalogue = load_catalogue()
    config = load(f"target_tasks={','.join([*catalogue.tasks, *catalogue.groups])}")
    assert list(config.tasks) == list(catalogue.tasks)
    # A key that no group of settings reads would be dropped in silence.
    for name, block in catalogue.tasks.items():
        assert block.keys() <= config.identity.tasks[name].keys()


def test_paths(tmp_path, monkeypatch):
    assert load_folders([], []) == (tmp_path, tmp_path / "runs/_cache")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JIANT_PROJECT_PREFIX", "out")
    monkeypatch.setenv("JIANT_DATA_DIR", "~/data")
    paths = load("exp_name=e, run_name=r, cache_dir=${project_dir}/c").paths
    assert paths.local_log_path == tmp_path / "out/e/r/log.log"
    assert (paths.data_dir, paths.cache_dir) == (tmp_path / "home/data", tmp_path / "out/c")
    paths = load("run_dir=elsewhere/${run_name}").paths
    assert paths.run_dir == tmp_path / "elsewhere" / paths.run_name


def test_tasks_load_without_a_model(tmp_path):
    Path("a.conf").write_text(OWN_TASK)
    data_dir, (task,) = load_tasks([], ["a.conf"], ["data_dir=d"])
    assert (data_dir, task.data.train) == (tmp_path / "d", ("a//b+@/*.conllu",))
    _, tasks = load_tasks(["generated", "mine"], ["a.conf"], [])
    assert [task.name for task in tasks] == ["generated-pos", "generated-agreement", "mine"]


def test_different_experiments_get_different_names():
    changes = [
        *["", "lr=1", "generated-pos.lr=1", "seeds=1,2", "random_seed=1", "precision=bf16"],
        *["input_module=other/all-MiniLM-L6-v2", "revision=v1", "load_eval_checkpoint=a"],
        *[OWN_TASK, f"{OWN_TASK}, data_dir=d", PRETRAIN, f"{PRETRAIN}, max_vals=3"],
        f"{PRETRAIN}, do_target_task_training=0",
    ]
    assert len({load(change).paths.run_name for change in changes}) == len(changes)
    assert load(OWN_TASK).paths.run_name.startswith("all-MiniLM-L6-v2_mine_")


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ("", "do_full_eval=0, write_preds=1, cuda=-1, load_model=0, cache_dir=c, exp_name=e"),
        ("", "do_target_task_training=0, max_vals=3, weighting_method=uniform, data_dir=d"),
        ("", "seeds=1234, transfer_paradigm=frozen"),
        ("solver=sgd", "optimizer=adamw"),
        ("pretrain_tasks=generated, do_target_task_training=0", "do_full_eval=0"),
    ],
)
def test_the_same_experiment_keeps_its_name(base, change):
    first, second = load(base), load(base, change)
    assert (first.identity, first.paths.run_name) == (second.identity, second.paths.run_name)


def test_identity_names_the_keys_that_differ():
    first, second = (load(f"{OWN_TASK}, run_name=r, lr={lr}").identity for lr in (1, 2))
    stored = json.loads(json.dumps(first.tasks))["mine"]
    assert first.run == second.run
    assert [key for key, value in second.tasks["mine"].items() if value != stored[key]] == ["lr"]


def reloaded(config, *overrides):
    Path("params.conf").write_text(dump(config.resolved), encoding="utf-8")
    return load_config(["params.conf"], overrides)


@pytest.mark.parametrize(
    ("file", "override"),
    [
        ("base.conf", "run_name=007, input_module=model, tokenizer=./pieces, max_grad_norm=none"),
        ("base.conf", f"{OWN_TASK}, layers=all, mine.layers=none, mine.use_classifier=edges-dpr"),
        ("base.conf", f"{PRETRAIN}, scaling_method=max_epoch_1_2, max_vals=3, cuda=-1"),
        ("base.conf", r'run_dir="é \\ ${x}", load_eval_checkpoint=r*, generated-pos.layers=none'),
        ("base.conf", 'target_tasks="a.b", "a.b" { kind = sentence, train = ["x,y.tsv"] }'),
        ("base_edgeprobing.conf", "target_tasks=edges,generated, target_train_data_fraction=0.5"),
        ("base_roberta.conf", "target_tasks=senteval"),
        ("defaults.conf", "input_module=gpt2, target_tasks=edges-spr2, edges-spr2.test=none"),
    ],
)
def test_resolved_repeats_the_run_from_another_folder(file, override, monkeypatch):
    Path("model").mkdir()
    Path("elsewhere").mkdir()
    config = load_config([file], [override])
    monkeypatch.chdir("elsewhere")
    assert reloaded(config) == config


def test_resolved_moves_with_a_new_run_name():
    config = load()
    again = reloaded(config, "run_name=again")
    assert again.paths.local_log_path == config.paths.exp_dir / "again/log.log"
    assert again.identity == config.identity


def test_a_new_kind_brings_its_keys(monkeypatch):
    class NewSettings(KindSettings):
        beams: int = Field(4, gt=0)
        max_seq_len: int | None = 99

    monkeypatch.setitem(KINDS, "new", Kind("nowhere:Task", NewSettings, "edge"))
    config = load("target_tasks=a,generated, a { kind = new, train = x }, beams=2, reload_vocab=1")
    assert config.tasks["a"].head == NewSettings(beams=2, max_seq_len=99)
    assert reloaded(config) == config


def test_loading_imports_no_heavy_library():
    code = "import sys, probing.config.build as b; b.load_config([]); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True)
    assert not {b"torch", b"transformers", b"numpy", b"sklearn"} & set(result.stdout.split())
