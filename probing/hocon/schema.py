"""The base of every group of typed settings, which reads values from the text a user typed."""

from collections.abc import Collection, Iterator, Sized
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from probing.errors import did_you_mean

MAX_LISTED = 2**11
"""Items in a list each of which gets probes of its own, such as layers or seeds."""


class Settings(BaseModel):
    """A group of config keys. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_text(cls, value: Any, info: ValidationInfo) -> Any:
        """Read `none` as unset or empty, and `a,b` as a list, where the field's type has them."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        is_word = get_origin(annotation) is not tuple and value in choices(annotation)
        if not isinstance(value, str) or is_word:
            return value
        types = {get_origin(part) or part for part in _parts(annotation)}
        if is_none(value) and type(None) in types:
            return None
        return split_list(value) if tuple in types else value


def is_none(value: object) -> bool:
    """Whether the value is one of the ways to write "nothing"."""
    return isinstance(value, str) and value.lower() in ("", "none", "null")


def split_list(text: str) -> list[str]:
    """The items of a comma-separated list, which may be in brackets."""
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return [] if is_none(text) else [item.strip() for item in text.split(",") if item.strip()]


def flattened(block: Any, example: str) -> dict[str, Any] | None:
    """A block's values under their dotted names: `a.b = 1` was read as a block within a block."""
    if block is None or block == {} or is_none(block):
        return None
    if not isinstance(block, dict):
        raise ValueError(f"should be a block, such as {example}")
    flat: dict[str, Any] = {}
    for name, value in block.items():
        inner = flattened(value, example) if isinstance(value, dict) else None
        flat |= {f"{name}.{key}": each for key, each in inner.items()} if inner else {name: value}
    return flat


def choices(annotation: Any) -> list[str]:
    """The literal words anywhere in a type."""
    literals = [part for part in _parts(annotation) if get_origin(part) is Literal]
    tables = [part.words for part in _parts(annotation) if isinstance(part, OneOf)]
    return [str(word) for words in (*map(get_args, literals), *tables) for word in words]


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def check_length(items: Sized) -> None:
    if len(items) > MAX_LISTED:
        raise ValueError(f"should be within the limit of {MAX_LISTED:,} items")


def _distinct(numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    if not numbers:
        raise ValueError("should not be an empty list")
    check_length(numbers)
    for number in numbers:
        if numbers.count(number) > 1:
            raise ValueError(f"should list {number} only once")
    return numbers


def _as_set(values: tuple[Any, ...]) -> tuple[Any, ...]:
    check_length(values)
    return tuple(sorted(set(values)))


# The upper bound is that of NumPy's and scikit-learn's seeds.
Natural = Annotated[int, Field(ge=0, lt=2**32)]
DISTINCT = AfterValidator(_distinct)
DistinctNaturals = Annotated[tuple[Natural, ...], DISTINCT]
AS_SET = AfterValidator(_as_set)
"""For a list whose order and repeats mean nothing."""


@dataclass(frozen=True, eq=False)
class OneOf:
    """Annotates a word that names an entry of a table, which may grow after the class is made."""

    table: Collection[str]
    others: tuple[str, ...] = ()

    @property
    def words(self) -> list[str]:
        return [*self.others, *self.table]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def _check(self, word: str) -> str:
        if word not in (words := self.words):
            raise ValueError(f"should be one of {', '.join(words)}{did_you_mean(word, words)}")
        return word
