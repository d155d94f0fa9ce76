"""The profile's `veto` section."""

from itertools import combinations, pairwise
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from ood_monitor.profile.section import Section

# These bound the geometry that is checked for every command.
MAX_KEEP_OUT_ZONES = 16
MAX_POLYGON_CORNERS = 64
Point = tuple[float, float]


def _compute_cross_product(start: Point, end: Point, point: Point) -> float:
    """Return (end - start) x (point - start), which is positive if `point` is left of the line."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


def _is_split_by_line(edge: tuple[Point, Point], line: tuple[Point, Point]) -> bool:
    """Return whether the ends of `edge` lie strictly on opposite sides of `line`."""
    return _compute_cross_product(*line, edge[0]) * _compute_cross_product(*line, edge[1]) < 0


def _validate_polygon(corners: list[Point]) -> list[Point]:
    """Return `corners`, or raise ValueError if the polygon self-intersects or has no area."""
    edges = list(pairwise([*corners, corners[0]]))
    for first, second in combinations(edges, 2):
        if _is_split_by_line(first, second) and _is_split_by_line(second, first):
            raise ValueError(
                f"the sides from {first[0]} and from {second[0]} cross; list the corners in order"
            )
    if not sum(_compute_cross_product(*edge, corners[0]) for edge in edges):
        raise ValueError("the corners enclose no area")
    return corners


Polygon = Annotated[
    list[Point],
    Field(min_length=3, max_length=MAX_POLYGON_CORNERS),
    AfterValidator(_validate_polygon),
]


class KeepOutZone(Section):
    """A forbidden region of the state: within `radius` of a point, a box or a polygon.

    `center` gives a value for each channel and `box` a range. Together they make a capsule,
    such as a post of some height. A `polygon` is on the base's position.
    """

    center: dict[str, float] = {}
    box: dict[str, tuple[float, float]] = {}
    polygon: Polygon | None = None
    radius: NonNegativeFloat = 0.0

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The (low, high) range of each channel; a `center` gives a range of zero width."""
        return {name: (value, value) for name, value in self.center.items()} | self.box

    @model_validator(mode="after")
    def _validate_shape(self) -> "KeepOutZone":
        """Raise ValueError unless the keys describe exactly one shape with an interior."""
        if bool(self.ranges) == bool(self.polygon):
            raise ValueError("a keep-out zone needs a center or a box, or else a polygon")
        if self.center and not self.radius:
            raise ValueError("a keep-out zone with a center needs a radius above 0")
        for name, (low, high) in self.box.items():
            if name in self.center:
                raise ValueError(f"{name} is in both the center and the box")
            if low >= high:
                raise ValueError(f"the box's range for {name} must be [low, high]: {low}, {high}")
        return self


class MobileBaseSettings(Section):
    """A mobile robot's x and y channels, and the `radius` added to every limit on them."""

    position: tuple[str, str]
    radius: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _validate_distinct_axes(self) -> "MobileBaseSettings":
        if self.position[0] == self.position[1]:
            raise ValueError(f"position names {self.position[0]} twice; it needs an x and a y")
        return self


class VetoSettings(Section):
    """The kind of veto, and the regions that it keeps the robot out of.

    `home` is the state to recover toward; omitted channels take their recorded median.
    """

    kind: Literal["auto", "rac", "reach_back", "none"] = "auto"
    base: MobileBaseSettings | None = None
    fence: Polygon | None = None
    keep_out: list[KeepOutZone] = Field(default=[], max_length=MAX_KEEP_OUT_ZONES)
    home: dict[str, float] = {}

    @property
    def channels(self) -> list[str]:
        """The state channels that this section names."""
        zone_channels = (name for zone in self.keep_out for name in zone.ranges)
        return [*self.home, *zone_channels, *(self.base.position if self.base else ())]

    @model_validator(mode="after")
    def _require_base_for_polygons(self) -> "VetoSettings":
        """Raise ValueError if there is a `fence` or a polygon keep-out zone, but no `base`."""
        if not self.base and (self.fence or any(zone.polygon for zone in self.keep_out)):
            raise ValueError("a polygon needs base.position, the channels of its x and y")
        return self
