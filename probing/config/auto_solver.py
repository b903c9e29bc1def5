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
    if KINDS[task.kind].by_piece and not (task.sweep.use_classifier or reuses_head):
        if obstacle or solver == "sgd":
            raise UserError(
                f"{task.name}: a {task.kind} task's probes are linear, on fixed layers, and fitted "
                f"by the exact solver, but {obstacle or 'solver is sgd'}; set classifier = "
                "log_reg, solver = exact, and `layers` in place of transformers_output_mode = mix; "
                "or set kind = sentence"
            )
        solver = "exact"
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
        solver = "sgd" if obstacle or _asks_for_descent(task) else "exact"
    l2 = task.training.l2 if solver == "exact" else task.training.l2 or 0.0
    return replace(
        task,
        sweep=task.sweep.model_copy(update={"solver": solver}),
        training=task.training.model_copy(update={"l2": l2}),
    )


def _asks_for_descent(task: TaskConfig) -> bool:
    """Only a rate or an optimizer does. A key such as `batch_size` is set to suit a machine, or
    another task of the run, and must not change the probe."""
    has_rate = task.training.lr is not None or bool(task.sweep.lr_grid)
    return task.trains and (has_rate or "optimizer" in task.training.model_fields_set)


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
