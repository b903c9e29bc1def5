"""The base of every group of typed settings."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A group of config keys. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)
