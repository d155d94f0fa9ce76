"""Finds errors that involve several of a profile's entries."""

from collections.abc import Iterator
from itertools import groupby

from ood_monitor.profile.channels import RATE_TOLERANCE, find_source_topic
from ood_monitor.profile.schema import Profile

# The mapping keys and list indices that lead from the top of a profile to one entry.
KeyPath = tuple[str | int, ...]


def find_inconsistencies(profile: Profile) -> Iterator[tuple[KeyPath, str]]:
    """Yield the key path and the message of each contradiction between the profile's entries.

    It checks for a channel that is both state and command, an incomplete quaternion, and a `rate`
    above that of every state topic.
    """
    for name in profile.command:
        if name in profile.state:
            yield ("command", name), "is a state channel too; it can only be one or the other"
    for kind, group in groupby(profile.state, lambda name: profile.state[name].kind):
        names = list(group)
        if kind == "quaternion" and len(names) % 4:
            yield ("state", names[-1]), "a quaternion is four channels in a row: x, y, z, w"
    sources = {find_source_topic(name, profile.topics) for name in profile.state}
    rates = [source and profile.topics[source].rate for source in sources]
    max_rate = max(rate or profile.rate for rate in rates)
    if max_rate < profile.rate * (1 - RATE_TOLERANCE):
        yield ("rate",), f"exceeds the rate of every state source; the fastest has {max_rate:g} Hz"
