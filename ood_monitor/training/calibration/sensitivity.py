"""Finds the smallest faults that a model detects, by bisection over injected faults."""

from collections.abc import Callable, Sequence

import numpy as np

from ood_monitor.model.calibration import Sensitivity
from ood_monitor.model.statistic_config import StatisticColumn
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.training.calibration.disturbances import ErrorInjector
from ood_monitor.training.calibration.fault_injection import FAULT_SECONDS, InjectionSite
from ood_monitor.utils.threads import map_in_threads

# With more channels than this, several are offset at once, each judged by its own statistics.
MAX_SEARCH_COUNT = 16
# Enough to find a size to within a quarter of itself.
BISECTION_STEP_COUNT = 5
# The base-2 logarithms of the sizes searched: in a channel's deviations, and of a command's effect.
OFFSET_LOG2_RANGE, LOSS_LOG2_RANGE = (-6.0, 4.0), (-5.0, 0.0)
# An offset of more standard deviations than this is wider than nearly any recorded range.
NEARLY_BLIND_OFFSET_STD = 6.0


def measure_sensitivity(
    profile: Profile,
    sites: Sequence[InjectionSite],
    injector: ErrorInjector,
    columns: Sequence[StatisticColumn],
    alarm_thresholds: FloatArray,
) -> Sensitivity:
    """Return each state channel's smallest offset, and command's smallest loss, that alarms.

    A loss is a fraction of the command's effect. Sizes are found by bisection, and a fault counts
    as detected if it reaches `alarm_thresholds` at two of three chosen `sites`.
    """
    channel_count, command_count = len(profile.state), len(profile.command)
    column_channels = np.array([-1 if channel is None else channel for _, channel in columns])
    quiet_sites = [
        site
        for site in sites
        if (site.compute_running_peaks(site.samples)[-1] < alarm_thresholds).all()
    ] or sites

    def find_smallest_offsets(first_channel: int) -> FloatArray:
        """Return the smallest detected offset of each of several channels, in standard deviations.

        They are every MAX_SEARCH_COUNT-th from `first_channel`. An undetected one gets infinity.
        """
        channels = np.arange(first_channel, channel_count, MAX_SEARCH_COUNT)

        def detect_offsets(site: InjectionSite, sizes: FloatArray) -> BoolArray:
            """Offset `channels` by `sizes` standard deviations at `site`; return which alarm.

            Each is judged by its own statistics, or by any statistic if it is the only one.
            """
            errors = np.zeros(channel_count)
            errors[channels] = sizes * injector.signal_std[channels]
            peaks = site.compute_running_peaks(injector.add_errors(site.samples, errors))[-1]
            alarming = column_channels[peaks >= alarm_thresholds]
            return np.isin(channels, alarming) | (len(channels) == 1 and len(alarming) > 0)

        spaced_sites = quiet_sites[:: max(len(quiet_sites) // 3, 1)]
        return _bisect_fault_sizes(detect_offsets, spaced_sites, OFFSET_LOG2_RANGE, len(channels))

    def find_smallest_loss(command: int) -> float:
        """Return the smallest detected fractional loss of this command's effect, or infinity."""

        def detect_loss(site: InjectionSite, sizes: FloatArray) -> BoolArray:
            """Return [whether any statistic alarms] at `site` for the command's loss `sizes[0]`."""
            losses = sizes * (np.arange(command_count) == command)
            peaks = site.compute_running_peaks(injector.weaken_commands(site.samples, losses))[-1]
            return np.array([(peaks >= alarm_thresholds).any()])

        # A neutral command has no effect to lose, so the sites that use it most come first.
        usage = [
            np.abs(site.samples.applied - injector.neutral_commands)[:, command].mean()
            for site in quiet_sites
        ]
        busiest_sites = [quiet_sites[index] for index in np.argsort(usage)[::-1]]
        return float(_bisect_fault_sizes(detect_loss, busiest_sites, LOSS_LOG2_RANGE, 1)[0])

    offsets, searches = np.empty(channel_count), range(min(channel_count, MAX_SEARCH_COUNT))
    for first_channel, sizes in enumerate(map_in_threads(find_smallest_offsets, searches)):
        offsets[first_channel::MAX_SEARCH_COUNT] = sizes
    losses = np.array(map_in_threads(find_smallest_loss, range(command_count)))
    names = list(profile.state)
    return Sensitivity(
        offsets=dict(zip(names, _round_sizes(offsets * injector.reported_std), strict=True)),
        per_second=[names[index] for index in np.flatnonzero(injector.is_change)],
        losses=dict(zip(profile.command, _round_sizes(losses), strict=True)),
        nearly_blind=[names[index] for index in np.flatnonzero(offsets > NEARLY_BLIND_OFFSET_STD)],
        seconds=max(FAULT_SECONDS, len(sites[0].samples) / profile.rate),
    )


def _bisect_fault_sizes(
    detect_faults: Callable[[InjectionSite, FloatArray], BoolArray],
    sites: Sequence[InjectionSite],
    log2_range: tuple[float, float],
    fault_count: int,
) -> FloatArray:
    """Return the smallest detected size of each of `fault_count` simultaneous faults.

    `detect_faults(site, sizes)` must report it at two of the first three `sites`. The size is
    infinite for a fault that isn't detected at the top of `log2_range`.
    """

    def detect_by_majority(sizes: FloatArray) -> BoolArray:
        """Return whether each fault, at its size in `sizes`, is detected at two of `sites[:3]`."""
        first, second = (detect_faults(sites[index % len(sites)], sizes) for index in range(2))
        if (first == second).all():
            return first
        return np.where(first == second, first, detect_faults(sites[2 % len(sites)], sizes))

    low, high = (np.full(fault_count, bound) for bound in log2_range)
    for _ in range(BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        is_detected = detect_by_majority(2**middle)
        low, high = np.where(is_detected, low, middle), np.where(is_detected, middle, high)
    is_at_top = high == log2_range[1]
    if is_at_top.any():
        high[is_at_top & ~detect_by_majority(2**high)] = np.inf
    return 2**high


def _round_sizes(sizes: FloatArray) -> list[float | None]:
    """Return `sizes` to two significant digits, with None for an infinite one."""
    return [float(f"{size:.2g}") if size < np.inf else None for size in sizes]
