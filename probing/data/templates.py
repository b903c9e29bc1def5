"""Draws pairs of texts from a template, as CausalGym does (Arora, Jurafsky and Potts 2024).

The order of the draws decides the pairs, and it is the one that gives the paper's.
"""

import random
import re
from collections.abc import Collection
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

_SEEDS = {"train": 42, "val": 420, "test": 1}
_SIZES = {"train": 400, "val": 100, "test": 100}
_REDRAWS = 20
"""How often a held-out pair whose base is in the training set is drawn again, at most."""
_REGION = re.compile(r" ?\{[^{}]+\}|[^{}]*[^{} ]")
"""A variable, or the text between two. A space belongs to the region after it."""


class Pair(NamedTuple):
    base: tuple[str, ...]
    src: tuple[str, ...]
    base_type: str
    src_type: str
    base_label: str
    src_label: str

    def mirrored(self) -> "Pair":
        return Pair(
            self.src, self.base, self.src_type, self.base_type, self.src_label, self.base_label
        )

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"base": list(self.base), "src": list(self.src)}


class Template(BaseModel, frozen=True):
    """One task, under the names that CausalGym's file has."""

    templates: list[str] = Field(min_length=1, max_length=1)
    """The text, with each variable's name in braces."""
    label: str | list[str]
    """The variables in which a pair's texts differ."""
    labels: dict[str, list[str]] = Field(min_length=2)
    """For each class, the words that may follow its texts."""
    variables: dict[str, list[str] | dict[str, list[str]]]
    """Each variable's choices: by class, if it is in `label`. The variables of a family, such as
    `clause.verb` and `clause.object`, take their choices from the same place in their lists."""
    result_prepend_space: bool
    """Whether the words in `labels` lack their space."""

    @property
    def regions(self) -> list[str]:
        return _REGION.findall(self.templates[0])

    @property
    def contrasted(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    def choices(self, variable: str, class_name: str) -> list[str]:
        listed = self.variables.get(variable, [])
        return listed.get(class_name, []) if isinstance(listed, dict) else listed

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if "".join(self.regions) != self.templates[0]:
            raise ValueError("the template has an unmatched brace or a stray space")
        variables = [name for name in map(_variable_in, self.regions) if name]
        if not self.contrasted or not set(self.contrasted) <= set(variables):
            raise ValueError("`label` should name variables of the template")
        family_sizes: dict[str, int] = {}
        for class_name, words in self.labels.items():
            if not words:
                raise ValueError(f"`labels` has no word for {class_name!r}")
            for variable in variables:
                size = len(self.choices(variable, class_name))
                if not size:
                    raise ValueError(f"`variables` has no {variable!r} for {class_name!r}")
                is_contrasted = variable in self.contrasted
                if is_contrasted != isinstance(self.variables[variable], dict):
                    raise ValueError(f"{variable!r} should be by class just if it is in `label`")
                if not is_contrasted and family_sizes.setdefault(_family(variable), size) != size:
                    raise ValueError(f"{variable!r} should have as many choices as its family")
        return self


def draw_split(template: Template, split: str) -> list[Pair]:
    """Each two pairs are followed by their mirrors."""
    trained = set()
    if split != "train":
        trained = {"".join(pair.base) for pair in draw_split(template, "train")}
    generator = random.Random(_SEEDS[split])
    pairs: list[Pair] = []
    while len(pairs) < _SIZES[split]:
        drawn = [_draw_unseen(template, generator, trained) for _ in range(2)]
        pairs += drawn
        pairs += [pair.mirrored() for pair in drawn]
    return pairs


def _draw_unseen(template: Template, generator: random.Random, seen: Collection[str]) -> Pair:
    """A template with few texts may have none left, and then a seen one is taken."""
    pair = _draw(template, generator)
    for _ in range(_REDRAWS):
        if "".join(pair.base) not in seen:
            break
        pair = _draw(template, generator)
    return pair


def _draw(template: Template, generator: random.Random) -> Pair:
    classes = list(template.labels)
    base_type = generator.choice(classes)
    src_type = base_type
    while src_type == base_type:
        src_type = generator.choice(classes)
    base = []
    src = []
    place_in_family: dict[str, int] = {}
    for region in template.regions:
        variable = _variable_in(region)
        if variable is None:
            base.append(region)
            src.append(region)
            continue
        choices = template.choices(variable, base_type)
        if variable in template.contrasted:
            base_text = generator.choice(choices)
            src_text = generator.choice(template.choices(variable, src_type))
        elif "." in variable:
            family = _family(variable)
            if family not in place_in_family:
                place_in_family[family] = generator.randint(0, len(choices) - 1)
            base_text = src_text = choices[place_in_family[family]]
        else:
            base_text = src_text = generator.choice(choices)
        before = region.partition("{")[0]
        base.append(before + base_text)
        src.append(before + src_text)
    space = " " if template.result_prepend_space else ""
    base_label = space + generator.choice(template.labels[base_type])
    src_label = space + generator.choice(template.labels[src_type])
    return Pair(tuple(base), tuple(src), base_type, src_type, base_label, src_label)


def _variable_in(region: str) -> str | None:
    return region.strip(" {}") if region.endswith("}") else None


def _family(variable: str) -> str:
    """`clause.` for `clause.verb`. A variable with no dot is alone in its family."""
    return "".join(variable.partition(".")[:2])
