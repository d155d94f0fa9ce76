"""The base class of every mapping in a profile."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable mapping in the profile. Unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
