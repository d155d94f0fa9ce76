"""The benchmark's scenarios, in groups that have the same healthy behavior and share a model."""

from dataclasses import dataclass

from ood_monitor_sim.anomalies.catalog import FAULT_NAMES
from ood_monitor_sim.anomalies.levels import REWARD_LOSS_BY_LEVEL

ROBOT_NAMES = ("cartpole", "reacher")
TABLE_TITLES = {
    1: "ARTS: a series of pure noise",
    2: "ARNO: noise on observations",
    3: "ARNS: noise on the state",
    4: "Faults of actuators, body and surroundings",
    5: "Noise correlated across channels",
}


@dataclass(frozen=True)
class EpisodeCounts:
    """Episode counts for training, setting thresholds, counting false alarms, and each anomaly."""

    training: int
    calibration: int
    healthy: int
    anomalous: int


FULL_COUNTS = EpisodeCounts(training=150, calibration=300, healthy=300, anomalous=100)
QUICK_COUNTS = EpisodeCounts(training=100, calibration=100, healthy=100, anomalous=40)


@dataclass(frozen=True)
class Scenario:
    """One anomaly, by its name in the catalog, and the number of the table that reports it."""

    name: str
    table: int
    anomaly: str


@dataclass(frozen=True)
class ScenarioGroup:
    """Scenarios that share a task, by its name in `TASKS`, and a trained model."""

    name: str
    task: str
    scenarios: tuple[Scenario, ...]


def build_groups(quick: bool) -> list[ScenarioGroup]:
    """Return all scenario groups. `quick` keeps every table and robot, but only medium noise."""
    levels = ["medium"] if quick else list(REWARD_LOSS_BY_LEVEL)
    arts_scenarios = tuple(
        Scenario(f"arts_{lag}", 1, f"arno_unit_{lag}") for lag in ("lag1", "lag2")
    )
    return [
        ScenarioGroup("arts", "constant", arts_scenarios),
        *(
            _build_noise_group(2, "arno", task, level)
            for task in (*ROBOT_NAMES, "acrobot")
            for level in levels
        ),
        *(_build_noise_group(3, "arns", task, level) for task in ROBOT_NAMES for level in levels),
        *(
            ScenarioGroup(
                task, task, tuple(Scenario(f"{task}_{name}", 4, name) for name in FAULT_NAMES)
            )
            for task in ROBOT_NAMES
        ),
    ]


def _build_noise_group(table: int, noise: str, task: str, level: str) -> ScenarioGroup:
    """Return the group of one noise type, task and level, with a scenario for each pattern."""
    name = f"{noise}_{task}_{level}"
    table_by_pattern = {"lag1": table, "lag2": table} | ({"cross": 5} if level == "medium" else {})
    scenarios = [
        Scenario(f"{name}_{pattern}", table_number, f"{noise}_{level}_{pattern}")
        for pattern, table_number in table_by_pattern.items()
    ]
    return ScenarioGroup(name, task, tuple(scenarios))
