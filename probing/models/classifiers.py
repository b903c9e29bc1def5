"""The three classifiers."""

from torch import nn

from probing.models.settings import ClassifierSettings

_HIDDEN_LAYERS = {"log_reg": 0, "mlp": 1, "fancy_mlp": 2}


def build_classifier(settings: ClassifierSettings, input_dim: int, classes: int) -> nn.Sequential:
    modules: list[nn.Module] = []
    for _ in range(_HIDDEN_LAYERS[settings.classifier]):
        width = settings.classifier_hid_dim
        modules += [
            nn.Linear(input_dim, width),
            nn.Tanh(),
            nn.LayerNorm(width),
            nn.Dropout(settings.classifier_dropout),
        ]
        input_dim = width
    return nn.Sequential(*modules, nn.Linear(input_dim, classes))
