"""Small hand-built vetoes, whose decisions can be calculated exactly."""

import numpy as np

from ood_monitor.model import Model
from ood_monitor.model.envelope import Envelope
from ood_monitor.model.veto import RacComponent, ReachBackComponent
from ood_monitor.model.veto.reach_back_parameters import DELAY, ReachBackParameters
from ood_monitor.model.veto.records import fill_prefix, make_record
from ood_monitor.profile import Profile
from ood_monitor.signals.samples import RESTART_COLUMN, Samples
from ood_monitor.veto import load_veto

UNIT_RANGE = {"min": -1, "max": 1}
RESERVE = 0.2
RAC_THRESHOLD = 0.4
# Its output equals its command, with no delay.
IDEAL_SERVO = (0, 1, 1, np.inf, np.inf)


def make_profile(rate, state, commands, **veto_settings):
    """Return a profile with these channels, and these keys in its `veto` section."""
    settings = {"rate": rate, "state": state, "command": commands, "veto": veto_settings}
    return Profile.model_validate(settings)


def make_model(profile, veto=None, envelope=None):
    """Return a model that has no detectors."""
    return Model(
        profile=profile, veto=veto, envelope=envelope or Envelope.create_unbounded(profile)
    )


def make_veto(component, profile):
    """Return the veto that a model with this component loads."""
    return load_veto(make_model(profile, veto=component))


def observe_sample(veto, state, applied, is_restart=False):
    """Give the veto one sample, and return its overrun report."""
    sample = Samples.from_arrays([0], [state], [applied])
    sample.rows[0, RESTART_COLUMN] = is_restart
    return veto.observe(sample)


def set_fields(record, **fields):
    """Set a record's scalar fields, and the start of its array fields."""
    for name, value in fields.items():
        if np.ndim(value):
            fill_prefix(getattr(record, name), value)
        else:
            setattr(record, name, value)


def make_rac_component(input_weights, axis_count=1, delay_samples=0):
    """Return RAC whose logit is minus the excess over 1 of the weighted sum of its inputs."""
    return RacComponent(
        threshold=RAC_THRESHOLD,
        delay_samples=delay_samples,
        first_weights=np.array(input_weights, float)[:, None],
        first_bias=-np.ones(1),
        second_weights=np.ones((1, 1)),
        second_bias=np.zeros(1),
        last_weights=-np.ones((1, 1)),
        last_bias=np.zeros(1),
        explored_range=np.array([[-1.0], [1.0]]).repeat(axis_count, axis=1),
    )


def make_servo_component(weights=((0.1,),), servo=IDEAL_SERVO, tip_channel_count=0, **fields):
    """Return reach-back on a servo model that keeps channel 0 below 1, and recovers by stopping.

    `weights` is (channels, axes), each command is within 1, and the estimate is the measurement.
    `fields` override those of its parameters.
    """
    weights, parameters = np.array(weights, float), make_record(ReachBackParameters)
    channel_count, axis_count = len(weights) + tip_channel_count, weights.shape[1]
    term_channels, term_axes = weights.nonzero()
    set_fields(
        parameters,
        uses_servos=1,
        channel_count=channel_count,
        tip_channel_count=tip_channel_count,
        command_count=axis_count,
        state_count=channel_count + 2 * axis_count,
        variable_count=channel_count + axis_count * (int(servo[DELAY]) + 4),
        state_source=np.arange(channel_count),
        first_term=np.searchsorted(term_channels, np.arange(channel_count + 1)),
        term_node=channel_count + term_axes,
        term_weights=[weights[term_channels, term_axes]],
        servo_settings=np.tile(servo, (2, axis_count, 1)),
        command_span=[2] * axis_count,
        recorded_low=[-1] * axis_count,
        recorded_high=[1] * axis_count,
        is_effective=[1] * axis_count,
        bound_count=1,
        bound_value=[1],
        bound_scale=[-1],
        region_number=[1],
        reserve=RESERVE,
        has_constant_recovery=1,
        only_slows=1,
        settling_steps=3,
        horizon_steps=50,
        max_search_steps=1000,
    )
    set_fields(parameters, **fields)
    return ReachBackComponent(parameters=parameters)


def make_servo_veto(*arguments, **options):
    """Return the veto of `make_servo_component`, at 10 Hz, with channel 0 named "x"."""
    component = make_servo_component(*arguments, **options)
    parameters = component.parameters
    state = {"x": {"max": 1}} | {f"s{index}": {} for index in range(1, parameters.channel_count)}
    commands = {f"u{axis}": {} for axis in range(parameters.command_count)}
    return make_veto(component, make_profile(10, state, commands))
