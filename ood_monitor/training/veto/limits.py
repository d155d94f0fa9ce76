"""Converts the profile's limits on the state to reach-back's bounds, zones and reserves."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ood_monitor.model.veto.reach_back_parameters import MAX_CHANNEL_COUNT, ReachBackParameters
from ood_monitor.model.veto.records import fill_prefix
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import Region, list_regions
from ood_monitor.signals.angles import wrap_differences
from ood_monitor.signals.samples import BoolArray, FloatArray, Samples
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.utils.polygons import compute_signed_distance
from ood_monitor.veto.reach_back.veto import SAFETY_FACTOR

# The region index of a bound that training added.
NO_REGION = -1
# The states sampled to find the median distance from a polygon, which is slow to measure.
MAX_POLYGON_SAMPLE_COUNT = 500


class _Bound(NamedTuple):
    """A one-sided limit, whose clearance is (the state's `column` - `value`) * `scale`."""

    region_index: int
    column: int
    value: float
    scale: float


class StateLimits:
    """The profile's `regions`, and the healthy robot's position relative to them.

    `home_distances` has the typical distance to each region, which is a clearance of 1.
    `wrap_center`, `home` and `column_distances` (the shortest to any of the column's regions) have
    one value for each state column. `states` are the recorded ones, wrapped about `wrap_center`.
    """

    def __init__(self, profile: Profile, chunks: Sequence[Samples]) -> None:
        self._profile, self.regions, names = profile, list_regions(profile), list(profile.state)
        self._region_columns = [
            [names.index(name) for name in region.channels] for region in self.regions
        ]
        self.limited_columns = {column for columns in self._region_columns for column in columns}
        if len(self.limited_columns) > MAX_CHANNEL_COUNT:
            raise UnsupportedVetoError(
                f"{len(self.limited_columns)} channels have limits, and it can model "
                f"{MAX_CHANNEL_COUNT}; keep the limits that matter most"
            )
        period = np.array([channel.period for channel in profile.state.values()])
        states = np.concatenate([chunk.state for chunk in chunks])
        self.wrap_center = self._compute_wrap_centers(states, period)
        self.states = self.wrap_center + wrap_differences(states - self.wrap_center, period)
        self.home = np.median(self.states, axis=0)
        for name, value in profile.veto.home.items():
            self.home[names.index(name)] = value
        self.home_distances = np.array(
            [*map(self._measure_home_distance, self.regions, self._region_columns)]
        )
        self.column_distances = np.full(len(self.home), np.inf)
        for columns, distance in zip(self._region_columns, self.home_distances, strict=True):
            self.column_distances[columns] = np.minimum(self.column_distances[columns], distance)

    def find_covered_regions(self, columns: Sequence[int]) -> BoolArray:
        """Return, for each region, whether all its state columns are among `columns`."""
        return np.array([set(required) <= set(columns) for required in self._region_columns])

    def compute_region_maxima(self, values: FloatArray) -> FloatArray:
        """Return, for each region, the maximum over its columns of `values`, (state columns,)."""
        return np.array([values[columns].max() for columns in self._region_columns])

    def compute_reserves(
        self, errors: FloatArray, max_steps: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return each region's reserve, in its own units, from each column's prediction error.

        `max_steps` is each column's travel in one sample, which a late command would add.
        """
        reserves = self.compute_region_maxima(SAFETY_FACTOR * errors + max_steps)
        return np.maximum(reserves, 1e-6 * self.home_distances)

    def check_reserves(self, reserves: FloatArray) -> None:
        """Raise UnsupportedVetoError if any region's reserve would reach the home state."""
        rows = zip(self.regions, reserves, self.home_distances, strict=True)
        for region, reserve, distance in rows:
            if reserve >= distance:
                raise UnsupportedVetoError(
                    f"its stops are uncertain by {reserve:.2g}, and the robot is usually only "
                    f"{distance:.2g} from {region.name}"
                )

    def label_reserves(
        self, reserves: FloatArray, is_covered: BoolArray | None = None
    ) -> dict[str, float]:
        """Return the reserves of all regions or the covered ones, by name and to three digits."""
        indices = range(len(reserves)) if is_covered is None else np.flatnonzero(is_covered)
        return {self.regions[index].name: float(f"{reserves[index]:.3g}") for index in indices}

    def write_parameters(
        self,
        parameters: ReachBackParameters,
        columns: list[int],
        reserves: FloatArray,
        trusted_ranges: Mapping[int, tuple[float, float]] = {},
    ) -> None:
        """Set the limits in `parameters`, whose modeled channels are these state `columns`.

        `reserves` is in each region's own units. Vetoes also start at the edges of
        `trusted_ranges`, which are keyed by column.
        """
        fractions, is_covered = reserves / self.home_distances, self.find_covered_regions(columns)
        covered, reserve = np.flatnonzero(is_covered).tolist(), fractions[is_covered].min()
        bounds = [self._make_bound(index) for index in covered if self.regions[index].is_bound]
        for column, (low, high) in trusted_ranges.items():
            home, distance = self.home[column], (high - low) / 2 / (1 - reserve)
            bounds.append(_Bound(NO_REGION, column, home - distance, 1 / distance))
            bounds.append(_Bound(NO_REGION, column, home + distance, -1 / distance))
        parameters.bound_count = len(bounds)
        fill_prefix(parameters.bound_channel, [columns.index(bound.column) for bound in bounds])
        fill_prefix(parameters.bound_value, [bound.value for bound in bounds])
        fill_prefix(parameters.bound_scale, [bound.scale for bound in bounds])
        zone_regions = [index for index in covered if not self.regions[index].is_bound]
        parameters.zone_count = len(zone_regions)
        for zone, index in enumerate(zone_regions):
            self._write_zone(parameters, zone, index, columns)
        indices = np.array([bound.region_index for bound in bounds] + zone_regions)
        parameters.reserve = reserve
        extra_reserves = np.where(indices == NO_REGION, 0, fractions[indices] - reserve)
        fill_prefix(parameters.extra_reserve, extra_reserves)
        fill_prefix(parameters.region_number, indices + 1)

    def _make_bound(self, region_index: int) -> _Bound:
        """Return the bound for a region that is one channel's minimum or maximum."""
        region = self.regions[region_index]
        ((low, high),), (column,) = region.ranges, self._region_columns[region_index]
        edge, sign = (high, 1) if np.isinf(low) else (low, -1)
        scale = sign / self.home_distances[region_index]
        return _Bound(region_index, column, edge + sign * region.radius, scale)

    def _write_zone(
        self, parameters: ReachBackParameters, zone: int, region_index: int, columns: list[int]
    ) -> None:
        """Set row `zone` of the zone arrays to a region's box or polygon."""
        region = self.regions[region_index]
        channels = [columns.index(column) for column in self._region_columns[region_index]]
        fill_prefix(parameters.zone_channel[zone], channels)
        parameters.zone_channel_count[zone] = len(channels)
        parameters.zone_radius[zone] = region.radius
        parameters.zone_scale[zone] = 1 / self.home_distances[region_index]
        parameters.zone_sign[zone] = -1 if region.fence else 1
        parameters.corner_count[zone] = len(region.corners)
        if region.corners:
            fill_prefix(parameters.corners[zone], region.corners)
        else:
            fill_prefix(parameters.zone_low[zone], [low for low, _ in region.ranges])
            fill_prefix(parameters.zone_high[zone], [high for _, high in region.ranges])

    def _compute_wrap_centers(self, states: FloatArray, period: FloatArray) -> FloatArray:
        """Return a center for each periodic column, such that it wraps far from its limits."""
        centers = np.zeros(len(period))
        for column, channel in enumerate(self._profile.state.values()):
            if period[column]:
                phasor = np.exp(2j * np.pi * states[:, column] / period[column]).mean()
                circular_mean = np.angle(phasor) * period[column] / (2 * np.pi)
                bounds = [bound for bound in (channel.min, channel.max) if bound is not None]
                centers[column] = np.mean(bounds) if bounds else circular_mean
        return centers

    def _measure_home_distance(self, region: Region, columns: list[int]) -> float:
        """Return the distance to `region` from home or, for a zone, the median recorded one.

        Raises UnsupportedVetoError unless it is positive.
        """
        # The median state may lie in a zone that the robot circles, so take the median distance.
        points = self.home[None, columns] if region.is_bound else self.states[:, columns]
        if region.corners:
            corners = np.array(region.corners, float)
            points = points[:: len(points) // MAX_POLYGON_SAMPLE_COUNT + 1]
            distances = np.array(
                [compute_signed_distance(corners, len(corners), x, y) for x, y in points]
            )
            distances *= -1 if region.fence else 1
        else:
            nearest = np.clip(points, *np.transpose(region.ranges))
            distances = np.linalg.norm(points - nearest, axis=1)
        if (distance := float(np.median(distances)) - region.radius) > 0:
            return distance
        alternative = ", or set veto.home" if region.is_bound else ""
        raise UnsupportedVetoError(
            f"on {', '.join(region.channels)}, the healthy robot is mostly "
            f"{region.violation_text}; correct that limit{alternative}"
        )
