"""The inventory of a recording's topics and channels."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Catalog:
    """The numeric `channels` of a recording, and metadata by topic.

    `types` and `counts` give the message type and message count of each topic that has messages.
    `definitions` has the definition text of a topic whose type came from .msg files. `unusable`
    gives the reason why a topic or column has no channel.
    """

    channels: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    definitions: dict[str, str] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
