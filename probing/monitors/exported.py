"""A monitor as two files, from which transformers alone can score a text."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from probing.core.aggregation import Aggregation
from probing.core.site import RESIDUAL
from probing.encoder.chat_template import TODAY
from probing.errors import UserError
from probing.files.atomic import check_folder
from probing.files.ownership import refuse_to_replace, write_own_text, writing
from probing.monitors.calibration import Calibration
from probing.monitors.readout import PieceRules, Readout, only_readout
from probing.monitors.scanner import Scanner
from probing.version import VERSION

FORMAT_VERSION = 1


def write_export(
    scanner: Scanner,
    calibration: Calibration,
    model: Mapping[str, Any],
    folder: Path,
    *,
    force: bool,
) -> None:
    readout = only_readout(scanner.readouts, "exported")
    if readout.function is not None:
        raise UserError(
            "this probe reads the output of your `features` function, which an export can't hold; "
            "keep the run's folder, and give load_probe the function again"
        )
    encoder = scanner.encoder
    if code := encoder.alterations.code:
        raise UserError(
            f"this probe's model runs hooks or patches ({code[0]}), which an export can't hold; "
            "train it on a model without them"
        )
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"lm-probing {VERSION}",
        "task": scanner.task,
        "labels": list(scanner.labels),
        "label": scanner.label,
        "threshold": calibration.threshold.value,
        "fpr": calibration.fpr,
        "fpr_interval": calibration.threshold.interval,
        "benign_texts": len(calibration.scores),
        "fpr_by_length": calibration.by_length,
        **model,
        "dtype": str(encoder.model.dtype).removeprefix("torch."),
        "attn_implementation": encoder.attention,
        **_place(readout),
        **_reading(scanner, calibration.rules),
        **_pooling(readout),
    }
    text = json.dumps(description, indent=2, ensure_ascii=False) + "\n"
    tensors = {"weight": readout.weight[None].float(), "bias": torch.tensor([readout.bias])}

    check_folder(folder)
    weights_path = folder / "probe.safetensors"
    description_path = folder / "probe.json"
    if not force:
        remedy = "name another folder, or give force=True"
        refuse_to_replace([weights_path, description_path], remedy)
    with writing(weights_path, force=force) as temporary:
        save_file(tensors, temporary, {"format_version": str(FORMAT_VERSION)})
    write_own_text(description_path, text, force=force)


def _place(readout: Readout) -> dict[str, Any]:
    """An index of transformers' `hidden_states`, where that has the vectors; or else a module."""
    encoder = readout.encoder
    site = readout.site
    is_before_norm = encoder.is_before_final_norm and site.depth == encoder.depth
    is_listed = site.point == RESIDUAL and not is_before_norm
    place: dict[str, Any] = {"tower": encoder.tower_name, "layer": site.depth, "site": site.point}
    if is_listed and encoder.numbered_as_transformers() is encoder:
        return place | {"hidden_state": site.depth, "module": None, "module_side": None}
    tap = readout.tap
    side = "input" if tap.is_input else "output"
    return place | {"hidden_state": None, "module": tap.module, "module_side": side}


def _reading(scanner: Scanner, rules: PieceRules) -> dict[str, Any]:
    """From a text or a chat to the pieces that are scored."""
    settings = scanner.settings
    pieces = scanner.encoder.pieces
    return {
        "strip": scanner.data.strip,
        "template": settings.template,
        "prefix_ids": pieces.prefix,
        "suffix_ids": pieces.suffix,
        "special_tokens": settings.special_tokens,
        "roles": scanner.data.roles or {},
        "template_args": scanner.data.chat_variables,
        "template_date": TODAY.date().isoformat(),
        "max_pieces": scanner.encoder.windows.limit(settings.max_seq_len),
        "pool_over": rules.pool_over,
        "skip_first": rules.skips_first,
    }


def _pooling(readout: Readout) -> dict[str, Any]:
    pooling = readout.pooling
    if isinstance(pooling, Aggregation):
        window = pooling.window if pooling.name == "rolling" else None
        return {"aggregate": pooling.name, "window": window}
    return {"aggregate": "max_of_vectors" if pooling == "max" else pooling, "window": None}
