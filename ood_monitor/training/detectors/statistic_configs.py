"""The statistics that a new model gets. A stored model keeps its own."""

from functools import partial
from typing import Any

from ood_monitor.model.statistic_config import Change, Kernel, Source, StatisticConfig

# Relative to the current run's offset and deviation about a second ago.
RELATIVE_TO_LAST_SECONDS: dict[str, Any] = {
    "run_offset_weight": 0.9,
    "run_scale_weight": 0.75,
    "history_seconds": 4,
    "history_delay_seconds": 0.8,
}
# The same, over the last ten seconds.
RELATIVE_TO_LAST_TEN_SECONDS: dict[str, Any] = {
    "run_offset_weight": 0.8,
    "run_scale_weight": 0.9,
    "history_seconds": 10,
    "history_delay_seconds": 2,
}
# The longest memories. Each is shortened to half a run, since a longer one can't be calibrated.
MAX_MEMORY_SECONDS, MAX_DRIFT_WINDOW_SECONDS = 10, 30
# An average is left out unless runs last this many of its windows, or it fits the shortest block.
MIN_WINDOWS_PER_RUN, MIN_ASSUMED_RUN_SECONDS = 1.5, 3

# A CUSUM for noise that two channels share.
COUPLING_CONFIG = StatisticConfig(
    name="coupling",
    change="correlated",
    kernel=Kernel.CUSUM,
    source=Source.WHITENED,
    window_seconds=5,
    noise_floor=1.5,
    warns_only=True,
    source_limit=2,
    exponent=0.75,
    variance=0.36,
    correlation=0.8,
    lag=0,
)
# DEXTER+C and PEDM+C (Nasvytis et al., AAMAS 2024). The paper's sum has no drift on healthy data,
# so it passes any threshold on a long run. This one subtracts half a deviation a step, and decays.
PUBLISHED_CONFIGS = [
    StatisticConfig(
        name=source.value,
        change="unfamiliar",
        kernel=Kernel.CUSUM,
        source=source,
        window_seconds=2,
        noise_floor=2,
        pooled=True,
        warns_only=True,
        exponent=0.5,
        mean=1,
    )
    for source in (Source.DEXTER, Source.PEDM)
]


def choose_statistic_configs(
    channel_count: int, command_count: int, run_seconds: float
) -> list[StatisticConfig]:
    """Return the statistics that suit a robot whose longer training runs last `run_seconds`."""
    memory_seconds = min(MAX_MEMORY_SECONDS, run_seconds / 2)
    has_several_channels = channel_count > 1
    configs = [
        *_list_average_configs(min(MAX_DRIFT_WINDOW_SECONDS, run_seconds / 2)),
        *_list_freeze_configs(memory_seconds),
        *_list_likelihood_configs("sequential", pooled=False),
        *(_list_likelihood_configs("pooled", pooled=True) if has_several_channels else []),
        StatisticConfig(
            name="gain",
            change="responding differently",
            kernel=Kernel.CORRELATION,
            source=Source.WHITENED,
            window_seconds=memory_seconds,
            noise_floor=2,
            warns_only=True,
            smoothing_seconds=0.08,
        ),
        *([COUPLING_CONFIG] if has_several_channels else []),
        *PUBLISHED_CONFIGS,
    ]
    unavailable_sources = set() if command_count else {Source.RESPONSE}
    if channel_count + command_count < 2:
        unavailable_sources |= {Source.CROSS, Source.TREND}
    too_slow = {
        (config.name, config.source)
        for config in configs
        if config.kernel is Kernel.AVERAGE
        and MIN_WINDOWS_PER_RUN * max(config.window_seconds, config.smoothing_seconds)
        > max(run_seconds, MIN_ASSUMED_RUN_SECONDS)
    }
    return [
        config
        for config in configs
        if config.source not in unavailable_sources and (config.name, config.source) not in too_slow
    ]


def _list_average_configs(drift_seconds: float) -> list[StatisticConfig]:
    """Return the `Kernel.AVERAGE` configs, for jumps, offsets, drifts, range violations and noise.

    `drift_seconds` is the window of the drift statistic on `Source.WHITENED`.
    """
    average = partial(StatisticConfig, kernel=Kernel.AVERAGE)
    jump = partial(average, change="jumped", exponent=0.5)
    offset = partial(average, change="offset")
    out_of_range = partial(average, change="out of range")
    response = partial(
        offset,
        name="response",
        source=Source.RESPONSE,
        window_seconds=0.4,
        **RELATIVE_TO_LAST_TEN_SECONDS,
    )
    sudden_offset = partial(offset, window_seconds=0.1, **RELATIVE_TO_LAST_SECONDS)
    drift = partial(offset, name="drift")
    return [
        jump(name="jump", source=Source.OWN_ERROR, window_seconds=0, noise_floor=2),
        *(
            out_of_range(name="knock", source=source, window_seconds=0, noise_floor=3)
            for source in (Source.ABOVE_RANGE, Source.BELOW_RANGE)
        ),
        sudden_offset(name="step", source=Source.WHITENED, noise_floor=4),
        sudden_offset(name="departure", source=Source.CROSS, noise_floor=3, source_limit=8),
        *(
            out_of_range(
                name="support", source=source, window_seconds=0.5, noise_floor=1.2, source_limit=2
            )
            for source in (Source.ABOVE_RANGE, Source.BELOW_RANGE_RATIO)
        ),
        offset(
            name="consensus", source=Source.CROSS, window_seconds=0.5, noise_floor=2, source_limit=5
        ),
        offset(
            name="tracking",
            source=Source.RESPONSE,
            window_seconds=0.5,
            noise_floor=0.3,
            source_limit=2,
        ),
        *(response(noise_floor=2, direction=sign) for sign in (1, -1)),
        *(response(noise_floor=1, direction=sign, smoothing_seconds=5) for sign in (1, -1)),
        # The mean of white errors shrinks with the root of its window. Short runs can't show how
        # large a healthy drift is.
        drift(
            source=Source.WHITENED,
            window_seconds=drift_seconds,
            noise_floor=0.55 / drift_seconds**0.5,
            warns_only=drift_seconds < MAX_DRIFT_WINDOW_SECONDS,
        ),
        drift(source=Source.CROSS, window_seconds=30, noise_floor=0.5, source_limit=5),
        drift(source=Source.TREND, window_seconds=30, noise_floor=0.1, source_limit=5),
        average(
            name="roughness",
            change="noisier",
            source=Source.ISOLATED_ERROR,
            window_seconds=0.7,
            noise_floor=0.6,
            direction=1,
            run_offset_weight=0.8,
            history_seconds=5,
            history_delay_seconds=1,
        ),
        jump(name="spikes", source=Source.SPIKES, window_seconds=2, noise_floor=1.5, gain=80),
    ]


def _list_freeze_configs(history_seconds: float) -> list[StatisticConfig]:
    """Return the `Kernel.RUN_LENGTH` configs, which detect a channel that has stopped changing."""
    return [
        StatisticConfig(
            name="frozen",
            change="frozen",
            kernel=Kernel.RUN_LENGTH,
            source=source,
            window_seconds=1,
            noise_floor=noise_floor,
            history_seconds=history_seconds,
        )
        for source, noise_floor in ((Source.UNCHANGED, 0.3), (Source.MISSED_MOTION, 0.1))
    ]


def _list_likelihood_configs(name: str, pooled: bool) -> list[StatisticConfig]:
    """Return CUSUMs (Page, 1954) for another mean, another variance, or correlation at one lag."""
    alternatives: list[tuple[Change, dict[str, Any]]] = [
        *(("offset", {"mean": mean}) for mean in (0.4, -0.4, 1.5, -1.5)),
        *(("noisier", {"variance": variance}) for variance in (2, 9)),
        *(("quieter", {"variance": variance}) for variance in (1 / 2, 1 / 9)),
        *(
            ("correlated", {"variance": 1 - rho**2, "correlation": rho, "lag": lag})
            for lag in (1, 2, 3)
            for rho in (0.6, -0.6, 0.9, -0.9, 0.97, -0.97)
        ),
    ]
    return [
        StatisticConfig(
            name=name,
            change=change,
            kernel=Kernel.CUSUM,
            source=Source.WHITENED,
            window_seconds=5,
            noise_floor=2,
            pooled=pooled,
            warns_only=True,
            source_limit=4,
            # The root of a sum of log-likelihoods is in deviations, like the other statistics.
            exponent=0.5,
            **alternative,
        )
        for change, alternative in alternatives
    ]
