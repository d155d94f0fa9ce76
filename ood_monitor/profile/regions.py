"""Represents every limit on the state in one form: a forbidden region."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ood_monitor.profile.schema import Profile
from ood_monitor.profile.veto import Point


class Region(NamedTuple):
    """The states within `radius` of a box of `ranges`, or of a polygon of `corners`.

    A `min` or `max` is a box that is unbounded on one side. If `fence` is true, the region is the
    outside of the polygon. `violation_text` completes the sentence "the robot is ...".
    """

    name: str
    violation_text: str
    channels: tuple[str, ...]
    ranges: Sequence[tuple[float, float]] = ()
    radius: float = 0.0
    corners: Sequence[Point] = ()
    fence: bool = False

    @property
    def is_bound(self) -> bool:
        """Whether this is a channel's `min` or `max`, rather than a zone or the fence."""
        return any(math.isinf(high - low) for low, high in self.ranges)


def list_regions(profile: Profile) -> list[Region]:
    """Return the forbidden regions: each `min` and `max`, then the keep-out zones, then the fence.

    Regions on the position channels of a mobile base are enlarged by its radius.
    """
    veto = profile.veto
    base_channels, base_radius = (veto.base.position, veto.base.radius) if veto.base else ((), 0.0)
    regions = []
    for name, channel in profile.state.items():
        if (low := channel.min) is not None:
            labels = f"{name} min {low:g}", f"below its min of {low:g}"
            regions.append(Region(*labels, (name,), ranges=[(-math.inf, low)]))
        if (high := channel.max) is not None:
            labels = f"{name} max {high:g}", f"above its max of {high:g}"
            regions.append(Region(*labels, (name,), ranges=[(high, math.inf)]))
    for number, zone in enumerate(veto.keep_out, 1):
        labels = f"keep-out zone {number}", f"inside keep-out zone {number}"
        channels, ranges = tuple(zone.ranges) or base_channels, list(zone.ranges.values())
        regions.append(Region(*labels, channels, ranges, zone.radius, zone.polygon or ()))
    if veto.fence:
        labels = "the fence", "outside the fence"
        regions.append(Region(*labels, base_channels, corners=veto.fence, fence=True))
    for index, region in enumerate(regions):
        if base_radius and set(region.channels) & set(base_channels):
            regions[index] = region._replace(
                radius=region.radius + base_radius,
                violation_text=f"{region.violation_text}, with its radius",
            )
    return regions
