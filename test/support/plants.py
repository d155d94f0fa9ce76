"""A simulated base and arm with inertia and sensor noise, each with a smooth random controller."""

import functools
import math

import numpy as np
from support.gate import make_model

from ood_monitor.profile import Profile
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.envelope import measure_envelope
from ood_monitor.training.veto import train_veto

RATE = 50


class Plant:
    """A robot and its controller. The driver ignores commands while `is_paused`."""

    def __init__(self, rng):
        self.rng, self.is_paused = rng, False
        self.command_age, self.driver_timeout = 0.0, math.inf
        self._segment_start = self._segment_end = self.command = self.home.copy()
        self._segment_step = self._segment_step_count = 0

    def receive_command(self, command):
        """Store `command` and reset `command_age`, unless the driver is paused."""
        if not self.is_paused:
            self.command, self.command_age = np.array(command), 0.0

    def generate_request(self, amplitude):
        """Return the controller's next command, on smooth segments between random targets.

        The targets are within `amplitude` of `home`. A fifth of the segments are pauses.
        """
        if self._segment_step >= self._segment_step_count:
            self._segment_start, self._segment_step = self._segment_end, 0
            self._segment_step_count = self.rng.integers(2 * RATE, 3 * RATE)
            if self.rng.random() > 0.2:
                offset = self.rng.uniform(-amplitude, amplitude, len(self.home))
                self._segment_end = self.home + offset
        self._segment_step += 1
        fraction = (1 - math.cos(math.pi * self._segment_step / self._segment_step_count)) / 2
        return (self._segment_start + fraction * (self._segment_end - self._segment_start)).tolist()


class Base(Plant):
    """A cart on a rail, under a velocity command. Its driver may stop it after a timeout."""

    home = np.zeros(1)
    POSITION_LIMIT = 0.6
    MAX_ACCELERATION = 2.5

    def __init__(self, rng):
        super().__init__(rng)
        self.position, self.velocity = np.zeros(1), np.zeros(1)

    @staticmethod
    def make_profile_sections(choose_option):
        """Return the profile's sections. `choose_option` picks one from each list of variants."""
        return {
            "state": {
                "/odom/position/x": {"kind": "cumulative", "max": Base.POSITION_LIMIT},
                "/odom/speed": {},
            },
            "command": {"/wheels/data/0": choose_option([{}, {"max_rate": 2}])},
            "guard": {"contingency": {"kind": "stop", "ramp": choose_option([0, 0.2, 0.5])}},
        }

    def step(self):
        """Simulate one period, and return the measured position and velocity."""
        self.command_age += 1 / RATE
        command = self.command * (self.command_age <= self.driver_timeout)
        max_change = self.MAX_ACCELERATION / RATE
        self.velocity = self.velocity + np.clip(
            0.2 * (command - self.velocity), -max_change, max_change
        )
        self.position = self.position + self.velocity / RATE
        return np.r_[self.position, self.velocity] + self.rng.normal(0, [1e-4, 3e-3])


class Arm(Plant):
    """Three masses on position servos. The second joint is continuous, and works around pi."""

    home = np.array([1.2, math.pi, -1.0])
    POSITION_LIMIT = 1.65
    # The servos' natural frequency in rad/s, and their damping ratio.
    FREQUENCY, DAMPING = 30, 0.8
    SUBSTEP_COUNT = 4

    def __init__(self, rng):
        super().__init__(rng)
        self.position, self.velocity = self.home.copy(), np.zeros(3)

    @staticmethod
    def make_profile_sections(choose_option):
        """Return the profile's sections. `choose_option` picks one from each list of variants."""
        positions = [f"/joints/{joint}/position" for joint in "abc"]
        command = [f"/arm/data/{index}" for index in range(3)]
        measured_hold = {"kind": "hold", "measured": dict(zip(command, positions, strict=True))}
        settings = [{"max": Arm.POSITION_LIMIT}, {"kind": "angle"}, {}]
        velocities = {f"/joints/{joint}/velocity": {} for joint in "abc"}
        limits = choose_option([{}, {"max_rate": 2}, {"max_acceleration": 2}])
        return {
            "state": dict(zip(positions, settings, strict=True)) | velocities,
            "command": dict.fromkeys(command, limits),
            "guard": {"contingency": choose_option([measured_hold, "hold"])},
        }

    def step(self):
        """Simulate one period, and return the measured angles, in [-pi, pi), and velocities.

        The driver does not wrap commands, so one that is off by a turn spins the second joint.
        """
        start, seconds = self.position, 1 / RATE / self.SUBSTEP_COUNT
        for _ in range(self.SUBSTEP_COUNT):
            error = self.FREQUENCY * (self.command - self.position)
            acceleration = self.FREQUENCY * (error - 2 * self.DAMPING * self.velocity)
            self.velocity = (self.velocity + acceleration * seconds) * (not self.is_paused)
            self.position = self.position + self.velocity * seconds
        angles = (self.position + self.rng.normal(0, 2e-4, 3) + math.pi) % math.tau - math.pi
        return np.r_[angles, (self.position - start) * RATE + self.rng.normal(0, 3e-3, 3)]


def make_profile(plant_class, choose_option=lambda options: options[0]):
    """Return a profile for `plant_class`, by default with the first variant of each setting."""
    sections = plant_class.make_profile_sections(choose_option)
    return Profile.model_validate({"rate": RATE, **sections})


@functools.cache
def simulate_healthy_run(plant_class):
    """Return the samples of two minutes of fault-free operation."""
    plant, states, commands = plant_class(np.random.default_rng(0)), [], []
    for _ in range(120 * RATE):
        states.append(plant.step())
        commands.append(plant.command)
        plant.receive_command(plant.generate_request(0.5))
    return Samples.from_arrays(np.arange(len(states)) / RATE, states, commands)


@functools.cache
def measure_plant_envelope(plant_class):
    """Return the envelope of the plant's healthy run."""
    return measure_envelope(make_profile(plant_class), [simulate_healthy_run(plant_class)])


@functools.cache
def train_plant_veto(plant_class):
    """Return the veto that training builds from the plant's healthy run."""
    veto = train_veto(make_profile(plant_class), [simulate_healthy_run(plant_class)])
    assert veto.kind == "reach_back", veto.notes
    return veto


def make_plant_model(plant_class, choose_option):
    """Return a model without detectors. `choose_option` picks its settings, and a veto or none."""
    veto = train_plant_veto(plant_class) if choose_option([False, True]) else None
    profile = make_profile(plant_class, choose_option)
    return make_model(profile, measure_plant_envelope(plant_class), veto)
