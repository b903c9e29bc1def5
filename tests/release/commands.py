"""The commands whose run folders release 0.1.0 left in `folders/0.1.0`. Never make them again."""

_TAGS = {"kind": "edge", "train": "edges.json", "val": "edges.json"}
_TABLE = {"kind": "sentence", "train": "table.csv", "val": "table.csv"}
_LINEAR = {"classifier": "log_reg", "max_epochs": 10}
COMMANDS = {
    "analyses": _LINEAR
    | {"tasks": {"t": _TABLE}, "layers": [1], "analyses": ["control", "baselines", "cumulative"]},
    "borrowed": _LINEAR
    | {
        "tasks": {"t": _TAGS, "b": {"kind": "edge", "val": "edges.json", "use_classifier": "t"}},
        "layers": "all",
        "write_preds": "val",
    },
    "deleted": _LINEAR | {"tasks": {"t": _TAGS}, "delete_checkpoints_when_done": 1},
    "tuned": _LINEAR
    | {
        "tasks": {"t": _TAGS},
        "pretrain_tasks": "t",
        "target_tasks": "t",
        "transfer_paradigm": "finetune",
    },
}


def arguments(name, root):
    place = {"model": root / "model", "data_dir": root, "project_dir": root / "runs", "cuda": -1}
    # They validate on their training files, which takes a key now.
    return COMMANDS[name] | place | {"run_name": name, "overlap": "keep"}
