"""What `solver = auto` means for a task."""

from dataclasses import replace

from probing.errors import UserError
from probing.experiment.config import TaskConfig
from probing.experiment.kinds import KINDS
from probing.training.settings import TrainingSettings

OF_GRADIENT_DESCENT = (
    *(key for key in TrainingSettings.model_fields if key not in ("l2", "training_data_fraction")),
    *("dropout", "lr_grid"),
)
"""The keys that the exact solver doesn't read."""


def with_solver(task: TaskConfig, reuses_head: bool) -> TaskConfig:
    """The task with its solver settled. With `reuses_head`, its probes start from pretraining's."""
    solver = task.sweep.solver
    obstacle = _obstacle(task, reuses_head)
    if solver == "exact" and obstacle:
        if not task.sweep.use_classifier:
            raise UserError(
                f"solver = exact needs a frozen linear probe, and {task.name} has none: "
                f"{obstacle}; set {task.name}.solver = sgd"
            )
        solver = "sgd"
    if task.head.needs_exact and not task.sweep.use_classifier:
        if obstacle or solver == "sgd":
            raise UserError(
                f"{task.name}: classifier = mass_mean is worked out by the exact solver, from "
                f"fixed vectors, but {obstacle or 'solver is sgd'}; change that, or the classifier"
            )
        solver = "exact"
    if solver == "auto":
        is_asked = any(group.model_fields_set & {*OF_GRADIENT_DESCENT} for group in task.groups)
        solver = "sgd" if obstacle or is_asked else "exact"
    l2 = task.training.l2 if solver == "exact" else task.training.l2 or 0.0
    return replace(
        task,
        sweep=task.sweep.model_copy(update={"solver": solver}),
        training=task.training.model_copy(update={"l2": l2}),
    )


def unread_keys(task: TaskConfig) -> list[str]:
    """Those that differ from their defaults, and that the task's solver ignores."""
    if task.sweep.solver != "exact" or "cumulative" in task.sweep.analyses:
        return []
    changed = {key for group in task.groups for key in group.model_dump(exclude_defaults=True)}
    return [key for key in OF_GRADIENT_DESCENT if key in changed]


def _obstacle(task: TaskConfig, reuses_head: bool) -> str | None:
    """Why the exact solver can't fit the task's probes, if it can't."""
    if task.sweep.use_classifier:
        return "it borrows its probes"
    if not task.frozen:
        return "it is fine-tuned"
    if not KINDS[task.kind].is_built_in:
        return "its kind is not built in"
    if reuses_head:
        return "its probes start from pretraining's"
    if task.view.layers is None and task.view.transformers_output_mode == "mix":
        return "it learns a mix of layers"
    return task.head.why_not_linear()
