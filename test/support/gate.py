"""A test harness for the gate: injected time, a scripted monitor and a record of every output."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
from pytest import approx

from ood_monitor.guard.clock import Clock
from ood_monitor.guard.commands.context import CommandContext
from ood_monitor.guard.commands.filter import CommandFilter
from ood_monitor.guard.gate import Gate
from ood_monitor.guard.outputs import Outputs
from ood_monitor.guard.readings import Readings
from ood_monitor.model import Model
from ood_monitor.model.envelope import CommandChannelModel, Envelope
from ood_monitor.profile import Profile
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.veto import VetoResult

# The default profile's sample period and topic timeout, in seconds.
PERIOD = 0.02
TIMEOUT = 0.2
DIGEST = "a" * 64
# Its two command channels, and its two state channels, which are on different topics.
A, B = "/cmd/data/0", "/cmd/data/1"
P, Q = "/joints/p", "/imu/q"
STOP = [0.0, 0.0]
HOLD = {"kind": "hold", "measured": {A: P, B: Q}}
OPERATOR = {"topic": "/joy", "timeout": 0.05}
# The default limit of `make_position_channel`, which stops its 1 rad/s in 0.5 s, in rad/s^2.
ACCELERATION = 2.0
# The distance that such a joint is commanded to move in its first period from rest.
FIRST_STEP = ACCELERATION * PERIOD**2


def make_profile(command=None, state=None, command_topic=(), **guard):
    """Return a profile, by default with state P and Q, commands A and B, and contingency `stop`.

    `command_topic` has extra settings of the topic /cmd, and `guard` those of the guard section.
    """
    return Profile.model_validate(
        {
            "rate": 1 / PERIOD,
            "state": state or {P: {}, Q: {}},
            "command": {A: {}, B: {}} if command is None else command,
            "topics": {
                "/joints": {"timeout": TIMEOUT},
                "/imu": {"timeout": TIMEOUT},
                "/cmd": {"timeout": TIMEOUT, **dict(command_topic)},
            },
            "guard": {"contingency": "stop", **guard},
        }
    )


def make_model(profile=None, envelope=None, veto_component=None, digest=DIGEST):
    """Return a model without detectors. `veto_component` is used unvalidated, so may be a mock."""
    profile = profile or make_profile()
    envelope = envelope or Envelope.create_unbounded(profile)
    return Model(profile=profile, envelope=envelope, veto=veto_component, digest=digest)


def make_envelope(*channel_models, low=(-2, -2), high=(2, 2), step=(0.1, 0.1), jitter=(0, 0)):
    """Return an envelope with these command channel models and these values per state channel."""
    return Envelope(
        low=np.array(low, float),
        high=np.array(high, float),
        max_step=np.array(step, float),
        noise=np.array(jitter, float),
        command_channels=list(channel_models or [CommandChannelModel(), CommandChannelModel()]),
    )


def make_position_channel(index, **overrides):
    """Return the model of a position command that state `index` follows, by up to 0.02 a period."""
    defaults = {"max_rate": 1, "max_lead": 0.1, "tolerance": 0.05, "low": -2, "high": 2}
    return CommandChannelModel(
        kind="position", feedback_index=index, position_index=index, **defaults | overrides
    )


def make_velocity_channel(position_index=None, **overrides):
    """Return the model of a velocity command that changed by up to 0.1 a period."""
    return CommandChannelModel(
        kind="velocity",
        position_index=position_index,
        **{"max_rate": 5, "max_lead": 0.2} | overrides,
    )


@dataclass
class CeilingVeto:
    """A fake veto that replaces a first command channel above `ceiling` by the ceiling."""

    ceiling: float = 1.0
    margin: float = 1.0
    kind: str = "ceiling"
    holds_positions: bool = False
    observed: int = 0
    overrun: tuple | None = None

    def warm_up(self):
        """Do nothing: there is no code to compile."""

    def observe(self, samples):
        """Count `samples` in `observed`, and return the scripted `overrun`."""
        self.observed += len(samples)
        return self.overrun

    def roll_forward(self, commands):
        """Do nothing: the ceiling does not depend on the state."""

    def reset_baseline(self):
        """Clear the scripted `overrun`."""
        self.overrun = None

    def filter(self, command, low, high, previous=None):
        """Return the VetoResult for `command`, whose margin is its distance below the ceiling."""
        self.margin = min(self.ceiling - command[0], 1.0)
        if self.margin >= 0:
            return VetoResult(command, self.margin, False, True)
        substitute = [max(self.ceiling, low[0]), *command[1:]]
        return VetoResult(substitute, self.margin, True, self.ceiling >= low[0])


def patch_veto(veto):
    """Return a context manager in which a new command filter uses `veto`."""
    return mock.patch("ood_monitor.guard.commands.filter.load_veto", return_value=veto)


def make_context(profile=None, envelope=None, veto=None):
    """Return a command context without a gate. Tests set its `clock.time` themselves."""
    model = make_model(profile, envelope)
    clock = Clock(model.profile)
    with patch_veto(veto):
        return CommandContext(model, CommandFilter(model), Readings(model.profile, clock), clock)


class GateHarness(Outputs):
    """Drives a `gate` with injected time, plays its monitor, and records its outputs.

    `state` is what the robot reports, `get_stamp` gives its header stamp, and `verdict_fields` has
    the extra fields of the monitor's verdicts.
    """

    def __init__(self, profile=None, veto=None, envelope=None, **gate_options):
        self.sent, self.samples, self.modes, self.notices, self.vetoes = [], [], [], [], []
        self.side_call_count = 0
        self.ros_time, self.steady_time = 1000.0, 50.0
        self.state, self.get_stamp = [0.0, 0.0], lambda: 0.0
        self.unanswered, self.verdict_fields, self.monitor_epoch = [], {}, None
        with patch_veto(veto):
            self.gate = self.create_gate(make_model(profile, envelope), **gate_options)

    def create_gate(self, model, **gate_options):
        """Return the gate under test, with this harness as its outputs."""
        return Gate(model, self, **gate_options)

    def publish_command(self, message):
        self.sent.append(message)

    def publish_samples(self, samples, epoch):
        self.samples.append(samples)
        self.unanswered.append((epoch, int(samples.number[0])))

    def publish_mode(self, mode, cause):
        self.modes.append(mode.value)

    def publish_notice(self, notice):
        self.notices.append(notice)

    def publish_veto(self, requested, applied, margin):
        self.vetoes.append((requested, applied, margin))

    def start_side_calls(self):
        self.side_call_count += 1

    @property
    def times(self):
        """The ROS time and the steady time, as the gate's inputs take them."""
        return self.ros_time, self.steady_time

    @property
    def cause(self):
        """The cause in the gate's status."""
        return self.gate.get_status().cause

    @property
    def active_events(self):
        """The events in the gate's status, the strictest first."""
        return [notice.event for notice in self.gate.get_status().active_events]

    def start(self):
        """Run one period, assert that the gate is active, and return this harness."""
        self.step()
        assert self.gate.mode == "active"
        return self

    def answer_samples(self, count=None):
        """Send the gate a verdict on the oldest `count` unanswered samples, by default on all."""
        for epoch, sample_number in self.unanswered[:count]:
            if epoch != self.monitor_epoch:
                self.verdict_fields, self.monitor_epoch = {}, epoch
            verdict = Verdict(DIGEST, epoch, sample_number, **self.verdict_fields)
            self.gate.handle_verdict(verdict, *self.times)
            self.unanswered.pop(0)

    def inject_alarm(self, *channels, origin="unknown"):
        """Make the monitor report an alarm on `channels`, from its next verdict on."""
        self.verdict_fields = {
            "score": 2.0,
            "alarm_sample": int(self.samples[-1].number[0]) + 1,
            "alarm": "something is off",
            "channels": channels,
            "origin": origin,
        }

    def inject_warning(self, *channels):
        """Make the monitor report a warning on `channels`, from its next verdict on."""
        self.verdict_fields |= {
            "score": 0.8,
            "warned": True,
            "warning_sample": int(self.samples[-1].number[0]) + 1,
            "warning": "it differs",
            "suspects": channels,
        }

    def step(
        self, command=None, channels=(0, 1), monitor=True, clock=True, operator=None, backup=None
    ):
        """Run one period, and return the commands that the gate sent during it.

        The gate gets the state of `channels`, the verdicts if `monitor`, each command that is not
        None, and two ticks. `clock` is the ROS clock's speed relative to the steady clock.
        """
        sent_count = len(self.sent)
        if channels:
            values = [self.state[index] for index in channels]
            self.gate.handle_state(channels, values, *self.times, self.get_stamp())
        if monitor:
            self.answer_samples()
        if operator is not None:
            self.gate.handle_operator_command(operator, *self.times)
        if backup is not None:
            self.gate.handle_backup_command(backup, *self.times)
        if command is not None:
            self.gate.handle_command(command, *self.times)
        for _ in range(2):
            self.ros_time += clock * PERIOD / 2
            self.steady_time += PERIOD / 2
            self.gate.handle_tick(*self.times)
        return self.sent[sent_count:]

    def run(self, seconds, *command, **inputs):
        """Repeat `step` with these inputs for `seconds`, and return all commands that were sent."""
        step_count = round(seconds / PERIOD)
        return [sent for _ in range(step_count) for sent in self.step(*command, **inputs)]

    def latch_with_alarm(self, *channels, **alarm_options):
        """Latch the gate with an alarm on `channels`, and return the commands sent in that step."""
        self.inject_alarm(*channels, **alarm_options)
        sent = self.step()
        assert self.gate.mode == "latched"
        return sent

    def reset(self):
        """Request a reset, and return the gate's (success, message)."""
        return self.gate.reset(*self.times)

    def shut_down(self):
        """Run the shutdown to its end, and return the commands sent during it."""
        sent_count = len(self.sent)
        while not self.gate.shutdown(*self.times):
            self.steady_time += self.gate.tick_period
        return self.sent[sent_count:]

    def skip_time(self, seconds):
        """Advance both clocks by `seconds` without running the gate."""
        self.ros_time += seconds
        self.steady_time += seconds

    def move_state(self, target, step_count, *command, **inputs):
        """Move `state` linearly to `target` in `step_count` steps; return the commands sent."""
        sent = []
        for state in np.linspace(self.state, target, step_count + 1)[1:]:
            self.state = state.tolist()
            sent += self.step(*command, **inputs)
        return sent


def start_arm_harness(
    pose=(1, 1), channel_models=None, command=None, state=None, recorded=(), veto=None, **guard
):
    """Return a started harness for a two-joint arm at `pose`, whose contingency is `hold`.

    `recorded` has keyword arguments for `make_envelope`, and `guard` for `make_profile`.
    """
    profile = make_profile(command, state, **{"contingency": HOLD, **guard})
    channel_models = channel_models or [make_position_channel(0), make_position_channel(1)]
    harness = GateHarness(profile, veto, make_envelope(*channel_models, **dict(recorded)))
    harness.state = list(pose)
    return harness.start()


class InstrumentedArmHarness(GateHarness):
    """A started harness for two joints at (1, 1), with position, velocity and effort channels."""

    NAMES = tuple(
        f"/joints/{joint}/{quantity}"
        for quantity in ("position", "velocity", "effort")
        for joint in "ab"
    )

    def __init__(self, **hold_settings):
        profile = make_profile(
            state={name: {} for name in self.NAMES},
            contingency={"kind": "hold", **hold_settings},
            operator=OPERATOR,
        )
        envelope = make_envelope(
            make_position_channel(0),
            make_position_channel(1),
            low=[-9] * 6,
            high=[9] * 6,
            step=[0.1, 0.1, 9, 9, 9, 9],
            jitter=[0] * 6,
        )
        super().__init__(profile, None, envelope)
        self.state = [1.0, 1.0, 0.0, 0.0, 0.0, 0.0]
        self.start()

    def step(self, command=None, channels=tuple(range(6)), **inputs):
        return super().step(command, channels, **inputs)

    def inject_deviation(self, name, deviation, origin="semantic"):
        """Make the monitor report that channel `name` is `deviation` above its expected value."""
        self.inject_alarm(name, origin=origin)
        self.verdict_fields["deviations"] = (deviation,)


def start_base_harness(*channel_models, veto=None, **profile):
    """Return a started harness, by default for two velocity commands that nothing measures."""
    channel_models = channel_models or [make_velocity_channel(), make_velocity_channel()]
    return GateHarness(make_profile(**profile), veto, make_envelope(*channel_models)).start()


def start_driving_harness(contingency, command=None, seconds=0.4, **profile):
    """Return a harness without recordings, with the state (0.9, 0.8) and the command (1, 1)."""
    operator = {"topic": "/joy", "timeout": 0.1}
    harness = GateHarness(
        make_profile(command, contingency=contingency, operator=operator, **profile)
    )
    harness.state = [0.9, 0.8]
    assert harness.start().run(seconds, [1, 1])[-1] == [1, 1]
    return harness


def follow_commands(harness, requests, **inputs):
    """Step once for each request, with the state at the last command; return the commands sent."""
    sent = []
    for request in requests:
        if harness.sent:
            harness.state[: len(harness.sent[-1])] = harness.sent[-1]
        sent += harness.step(request, **inputs)
    return sent


def stream_motion(harness, velocity, step_count=40):
    """Request a constant `velocity` from the present state on, and return the last command.

    The default `step_count` lets the gate's velocity estimates converge.
    """
    start = np.array(harness.state[: len(velocity)], float)
    requests = [
        (start + np.multiply(velocity, PERIOD * step)).tolist() for step in range(step_count + 1)
    ]
    assert follow_commands(harness, requests)[-1] == requests[-1]
    return requests[-1]


def follow_contingency(harness, step_count):
    """Step with the state at the last command, and return the first command of each step."""
    return [follow_commands(harness, [None])[0] for _ in range(step_count)]


def compute_ramp_distance(step_count):
    """Return the distance after `step_count` periods of ACCELERATION from rest."""
    return FIRST_STEP * step_count * (step_count + 1) / 2


def match_commands(*commands):
    """Return a list that compares equal to a list of approximately these `commands`."""
    return [approx(command) for command in commands]
