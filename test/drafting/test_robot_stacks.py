"""`init` with no options, on what cars, drones, quadrupeds and trajectory controllers publish."""

import struct
from itertools import chain

import numpy as np
import pytest
from support.bags import ARRAY, JOINTS, ODOMETRY, TWIST, write_bag
from support.drafting import InitRunner

from ood_monitor.recordings import read_samples

RATE, SAMPLE_COUNT = 20, 400
TIMES = np.arange(SAMPLE_COUNT) / RATE
SPEED = "/odom/twist/twist/linear/x"
POINT = "trajectory_msgs/JointTrajectoryPoint"
CUSTOM_TYPES = {
    "ackermann_msgs/msg/AckermannDrive": "float32 steering_angle\nfloat32 speed",
    "px4_msgs/msg/TrajectorySetpoint": "uint64 timestamp\nfloat32[3] position\nfloat32[3] velocity",
    "px4_msgs/msg/VehicleCommand": "float32 param1\nfloat32 param2\nuint32 command",
    "px4_msgs/msg/VehicleOdometry": "float32[3] velocity\nfloat32[3] velocity_variance",
    "control_msgs/msg/JointTrajectoryControllerState": "string[] joint_names\n"
    + "\n".join(f"{POINT} {field}" for field in ("reference", "feedback", "error", "output")),
    "control_msgs/msg/MultiDOFCommand": "string[] dof_names\nfloat64[] values",
    "dog/msg/Motor": "float32 q\nfloat32 dq\nfloat32 kp",
    "dog/msg/LowCmd": "Motor[30] motor_cmd\nuint32 crc",
    "dog/msg/Body": "Motor[30] motor_state\nuint32 signature\nfloat32 chassis_strain",
}


def make_wave(phase=0.0, lag=0.0, noise=0.0):
    """Return a modulated sine at TIMES, delayed by `lag` seconds, with Gaussian noise."""
    values = np.sin(1.3 * (TIMES - lag) + phase) * np.sin(0.4 * (TIMES - lag))
    return values + np.random.default_rng(round(9 * phase)).normal(0, noise, SAMPLE_COUNT)


def make_messages(topic, message_type, make_fields, *series, stride=1):
    """Return a message at every `stride`-th of TIMES, with `make_fields` applied to `series`."""
    rows = list(zip(TIMES, *series, strict=True))[::stride]
    return [(time, topic, message_type, make_fields(*values)) for time, *values in rows]


def make_odometry(speeds, **others):
    """Return /odom messages with the forward `speeds`, and other series by field name."""

    def make_fields(*values):
        return dict(zip(["twist.twist.linear.x", *others], values, strict=True))

    return make_messages("/odom", ODOMETRY, make_fields, speeds, *others.values())


def make_joint_states(hip_positions, knee_positions, **options):
    """Return /joint_states messages with the given series of positions of two joints."""

    def make_fields(hip, knee):
        return {"name": ["hip", "knee"], "position": [hip, knee]}

    return make_messages(
        "/joint_states", JOINTS, make_fields, hip_positions, knee_positions, **options
    )


LAGGING_ODOMETRY = make_odometry(make_wave(lag=0.2, noise=0.01))


@pytest.fixture
def runner(tmp_path, capsys):
    return InitRunner(tmp_path, capsys)


def write_merged_bag(directory, *streams):
    """Write all `streams` of messages to one bag in time order, and return its path."""
    messages = sorted(chain(*streams), key=lambda message: message[0])
    return write_bag(directory / "bag", messages, custom_definitions=CUSTOM_TYPES)


def test_ackermann_command_is_recognized_by_its_type(runner, tmp_path):
    def make_fields(speed, angle):
        return {"speed": speed, "steering_angle": angle}

    drive = make_messages(
        "/go", "ackermann_msgs/msg/AckermannDrive", make_fields, make_wave(), make_wave(1)
    )
    profile = runner.draft_profile(write_merged_bag(tmp_path, drive, LAGGING_ODOMETRY))
    assert [*profile.command] == ["/go/steering_angle", "/go/speed"] and [*profile.state] == [SPEED]
    assert profile.guard.contingency.kind == "stop"


@pytest.mark.parametrize(
    ("topic", "message_type", "make_fields", "channel"),
    [
        ("/base/reference", TWIST, lambda speed: {"linear.x": speed}, "/base/reference/linear/x"),
        ("/wheels", ARRAY, lambda speed: {"data": [speed]}, "/wheels/data/0"),
        (
            "/pid/reference",
            "control_msgs/msg/MultiDOFCommand",
            lambda speed: {"dof_names": ["left"], "values": [speed]},
            "/pid/reference/left/values",
        ),
    ],
)
def test_command_is_recognized_without_cmd_in_its_name(
    runner, tmp_path, topic, message_type, make_fields, channel
):
    profile = runner.draft_profile(
        write_merged_bag(
            tmp_path, make_messages(topic, message_type, make_fields, make_wave()), LAGGING_ODOMETRY
        )
    )
    assert channel in profile.command and [*profile.state] == [SPEED] and profile.guards_commands


def test_noisy_measurement_that_leads_its_filtered_copy_is_not_a_command(runner, tmp_path):
    raw = make_messages("/vel", TWIST, lambda speed: {"linear.x": speed}, make_wave(noise=0.05))
    assert not runner.draft_profile(write_merged_bag(tmp_path, raw, LAGGING_ODOMETRY)).command


def test_unused_px4_setpoint_fields_are_excluded(runner, tmp_path):
    def make_command_fields(*speeds):
        return {"position": [np.nan] * 3, "velocity": speeds}

    def make_state_fields(*speeds):
        return {"velocity": speeds, "velocity_variance": np.abs(speeds)}

    topic, speeds = "/fmu/in/trajectory_setpoint", [make_wave(n, 0.2, 0.01) for n in range(3)]
    profile = runner.draft_profile(
        write_merged_bag(
            tmp_path,
            [(0, "/fmu/in/vehicle_command", "px4_msgs/msg/VehicleCommand", {"command": 400})],
            make_messages(
                topic,
                "px4_msgs/msg/TrajectorySetpoint",
                make_command_fields,
                *map(make_wave, range(3)),
            ),
            make_messages(
                "/fmu/out/odometry", "px4_msgs/msg/VehicleOdometry", make_state_fields, *speeds
            ),
        )
    )
    assert [*profile.command] == [f"{topic}/velocity/{axis}" for axis in range(3)]
    assert [*profile.state] == [f"/fmu/out/odometry/velocity/{axis}" for axis in range(3)]
    assert profile.guard.contingency.kind == "stop" and profile.guards_commands


def test_quadruped_gets_its_active_motors_and_a_watch_only_command(runner, tmp_path):
    random_integers = np.random.default_rng(0).integers(1, 2**32, SAMPLE_COUNT).tolist()

    def make_motor_fields(value, speed):
        return [{"q": value + n, "dq": speed, "kp": 25} if n < 24 else {} for n in range(30)]

    def make_command_fields(value, crc):
        return {"motor_cmd": make_motor_fields(value, 0), "crc": crc}

    def make_state_fields(value, signature):
        return {
            "motor_state": make_motor_fields(value, value),
            "signature": signature,
            "chassis_strain": value,
        }

    commands = make_messages(
        "/low", "dog/msg/LowCmd", make_command_fields, make_wave(), random_integers
    )
    profile = runner.draft_profile(
        write_merged_bag(
            tmp_path,
            LAGGING_ODOMETRY,
            commands,
            make_messages("/body", "dog/msg/Body", make_state_fields, make_wave(), random_integers),
        )
    )
    assert [*profile.command] == [f"/low/motor_cmd/{n}/q" for n in range(24)]
    active_channels = {f"/body/motor_state/{n}/{field}" for n in range(24) for field in ("q", "dq")}
    assert {*profile.state} == {SPEED, *active_channels} and profile.guard.watch_only


def test_trajectory_controller_gets_its_action_and_no_duplicate_joints(runner, tmp_path):
    measured = make_wave(0, 0.05, 0.001), 2 + make_wave(1, 0.05, 0.001)

    def make_fields(hip_target, knee_target, hip, knee):
        return {
            "joint_names": ["hip", "knee"],
            "reference.positions": [hip_target, knee_target],
            "output.positions": [hip_target, knee_target],
            "feedback.positions": [hip, knee],
            "error.positions": [hip_target - hip, knee_target - knee],
        }

    message_type = "control_msgs/msg/JointTrajectoryControllerState"
    state = make_messages(
        "/arm/controller_state", message_type, make_fields, make_wave(), 2 + make_wave(1), *measured
    )
    profile = runner.draft_profile(write_merged_bag(tmp_path, state, make_joint_states(*measured)))
    assert profile.guard.contingency.measured == {
        f"/arm/controller_state/{joint}/reference/positions": f"/joint_states/{joint}/position"
        for joint in ("hip", "knee")
    }
    assert len(profile.state) == 2 and profile.guard.action.name == "/arm/follow_joint_trajectory"


def test_target_columns_are_a_watch_only_command(runner):
    profile = runner.draft_profile(
        runner.write_table(
            {"target_q_0": make_wave(), "actual_q_0": make_wave(lag=0.1), "target_q_1": 0 * TIMES}
        )
    )
    assert ([*profile.command], [*profile.state]) == (["target_q_0"], ["actual_q_0"])
    assert profile.guard.watch_only


def test_transforms_are_keyed_by_frame_and_a_constant_sensor_is_reported(runner, tmp_path, capsys):
    def make_transform_factory(*names):
        return lambda x: {
            "transforms": [
                {"child_frame_id": n, "transform.translation.x": x + ord(n[0])} for n in names
            ]
        }

    orderings = [
        make_messages("/tf", "tf2_msgs/msg/TFMessage", make_transform_factory(*n), make_wave())
        for n in (["ab", "cd"], ["cd", "ab"])
    ]
    constant_imu = make_messages(
        "/imu", "sensor_msgs/msg/Imu", lambda n: {"header.stamp.sec": n}, range(SAMPLE_COUNT)
    )
    path = write_merged_bag(tmp_path, orderings[0][::2], orderings[1][1::2], constant_imu)
    profile = runner.draft_profile(path)
    assert [*profile.state] == [f"/tf/{n}/transforms/transform/translation/x" for n in ("ab", "cd")]
    np.testing.assert_allclose(read_samples(path, profile).state[:, 0], ord("a") + make_wave())
    assert "/imu: the readings never change" in capsys.readouterr().out
    assert "# - the readings never change: " in runner.profile_path.read_text()


@pytest.mark.parametrize("stride", [1, 5])
def test_two_conflicting_publishers_are_rejected(runner, tmp_path, stride):
    second = make_joint_states(0 * TIMES, 0 * TIMES, stride=stride)
    assert "two sources on /joint_states disagree" in runner.expect_error(
        write_merged_bag(tmp_path, make_joint_states(2 + make_wave(), make_wave(1)), second)
    )


def test_noise_is_not_mistaken_for_a_second_publisher(runner, tmp_path, capsys):
    assert (
        len(
            runner.draft_profile(
                write_merged_bag(
                    tmp_path, make_joint_states(make_wave(noise=1), make_wave(1, noise=0.1))
                )
            ).state
        )
        == 2
    )
    assert "warning" not in capsys.readouterr().out


def test_glitch_is_reported_and_rounding_noise_is_excluded(runner, tmp_path, capsys):
    yaw_rates = np.where(np.arange(SAMPLE_COUNT) % 150 == 99, 125, make_wave(1))
    others = {"twist.twist.angular.z": yaw_rates, "twist.twist.linear.y": 1e-8 * make_wave(2)}
    profile = runner.draft_profile(write_merged_bag(tmp_path, make_odometry(make_wave(), **others)))
    assert [*profile.state] == [SPEED, "/odom/twist/twist/angular/z"]
    assert "angular/z glitches to 125" in capsys.readouterr().out


@pytest.mark.parametrize("holds_command", [True, False])
def test_twist_timeout_is_extended_only_if_the_base_holds_its_command(
    runner, tmp_path, holds_command
):
    commanded = np.repeat([0.3, 0, 0.5, 0.2, 0], 80)
    measured = (
        commanded * (holds_command or np.arange(SAMPLE_COUNT) % 80 < 10)
        + make_wave(noise=0.005) / 100
    )
    commands = make_messages(
        "/cmd_vel", TWIST, lambda speed: {"linear.x": speed}, commanded, stride=80
    )
    bursts = [(time + n / 20, *rest) for time, *rest in commands for n in range(10)]
    timeout = (
        runner.draft_profile(write_merged_bag(tmp_path, bursts, make_odometry(measured)))
        .topics["/cmd_vel"]
        .timeout
    )
    assert timeout > 4 if holds_command else timeout < 1


def test_parquet_lists_become_channels_and_episodes_become_segments(runner, tmp_path):
    arrow = pytest.importorskip("pyarrow")
    from pyarrow import parquet

    state = np.column_stack([make_wave(lag=0.1), make_wave(1, 0.1)])
    columns = {
        "observation.state": state.tolist(),
        "action": [[value] for value in make_wave()],
        "task": ["pick"] * SAMPLE_COUNT,
        "timestamp": np.tile(TIMES[: SAMPLE_COUNT // 2], 2),
        "frame_index": np.arange(SAMPLE_COUNT),
    }
    parquet.write_table(arrow.table(columns), path := tmp_path / "episode.parquet")
    profile = runner.draft_profile(path)
    assert [*profile.state, *profile.command] == [
        *(f"observation.state/{n}" for n in "01"),
        "action/0",
    ]
    samples = read_samples(path, profile)
    assert np.array_equal(samples.state, state) and len(samples.split_segments()) == 2
    path.write_bytes(path.read_bytes()[:-100])
    assert "is damaged or cut short" in runner.expect_error(path)


def test_flight_log_channels_have_the_px4_bridge_topic_names(runner, tmp_path):
    pytest.importorskip("pyulog")

    def pack_message(message_type, body):
        return struct.pack("<Hc", len(body), message_type) + body

    speeds = {
        "trajectory_setpoint": make_wave(),
        "vehicle_odometry": make_wave(lag=0.2, noise=0.01),
    }
    parts = [b"ULog\x01\x12\x35\x01" + bytes(8)]
    parts += [
        pack_message(b"F", f"{n}:uint64_t timestamp;double[1] velocity;".encode()) for n in speeds
    ]
    parts += [
        pack_message(b"A", struct.pack("<BH", 0, index) + n.encode())
        for index, n in enumerate(speeds)
    ]
    parts += [
        pack_message(b"D", struct.pack("<HQd", index, 10**6 + step * 50_000 + index, values[step]))
        for step in range(SAMPLE_COUNT)
        for index, values in enumerate(speeds.values())
    ]
    (path := tmp_path / "flight.ulg").write_bytes(b"".join(parts))
    profile = runner.draft_profile(path)
    assert [*profile.command, *profile.state] == [f"/fmu/out/{name}/velocity/0" for name in speeds]
    samples = read_samples(path, profile)
    assert np.array_equal([*samples.applied.T, *samples.state.T], [*speeds.values()])
    assert profile.guard.watch_only
    path.write_bytes(parts[0][:9])
    assert "damaged flight log" in runner.expect_error(path)


@pytest.mark.parametrize(("last_velocity", "timeout"), [(0.0, 0.5), (0.3, 1.3)])
def test_only_pauses_in_motion_lengthen_the_timeout_of_a_command(
    runner, tmp_path, last_velocity, timeout
):
    phases = np.arange(SAMPLE_COUNT) % 100
    velocity = np.where(phases < 80, make_wave(), last_velocity)
    commands = make_messages("/arm/commands", ARRAY, lambda value: {"data": [value, 0]}, velocity)
    commands = [message for message, phase in zip(commands, phases, strict=True) if phase < 84]
    bag = write_merged_bag(tmp_path, commands, make_odometry(velocity + make_wave(noise=1) / 100))
    profile = runner.draft_profile(bag, "--command", "/arm/commands")
    assert profile.topics["/arm/commands"].timeout == timeout
