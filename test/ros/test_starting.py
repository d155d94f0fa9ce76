"""`run` and `ros2 launch` as commands: input errors, resource use and shutdown."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest
from support.rig import Rig, make_rig_settings, write_profile
from support.scenarios import build_run_command, needs_launch

from ood_monitor.cli import main
from ood_monitor.ros import topics


def build_launch_command(**arguments):
    """Return the argument list of `ros2 launch` for the package's launch file."""
    launch_arguments = [f"{name}:={value}" for name, value in arguments.items()]
    return ["ros2", "launch", "ood_monitor", "monitor.launch.py", *launch_arguments]


def run_expecting_input_error(command):
    """Run `command`, assert exit code 1 without a traceback, and return all its output."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "Traceback" not in result.stdout + result.stderr
    return result.stdout + result.stderr


def test_run_refuses_a_damaged_model_in_one_line(tmp_path):
    model = tmp_path / "1: it's #é.model"
    model.write_text("not a model")
    [line] = run_expecting_input_error(build_run_command(model)).splitlines()
    assert f"{model} is damaged" in line


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (make_rig_settings(contingency=None), "contingency"),
        (make_rig_settings(rate=20), "doesn't match the model's rate"),
    ],
)
def test_run_refuses_a_profile_in_one_line(rig_model, tmp_path, settings, cause):
    command = build_run_command(rig_model, profile=write_profile(tmp_path, settings))
    [line] = run_expecting_input_error(command).splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "build_command", [build_run_command, pytest.param(build_launch_command, marks=needs_launch)]
)
def test_a_node_that_cannot_import_is_not_restarted_indefinitely(build_command, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('broken install')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        build_command(model="any.model"),
        capture_output=True,
        text=True,
        timeout=120,
        env=environment,
    )
    assert result.returncode == 1
    assert "failed to start 3 times" in result.stdout + result.stderr


@pytest.mark.parametrize("option", ["--namespace=2 robots", "--remap=odom"])
def test_run_refuses_a_bad_name(option, capsys):
    assert main(["run", "any.model", option]) == 1
    assert option.partition("=")[2] in capsys.readouterr().err


def test_run_names_the_extra_when_there_is_no_rclpy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert main(["run", "any.model"]) == 1
    assert "[ros]" in capsys.readouterr().err


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_run_leaves_no_orphans_and_no_latch(
    rig_model, probe, start_process, ros_home, signal_number
):
    run = start_process(
        build_run_command(
            rig_model, namespace=probe.namespace, remap="effort_request:=remapped_request"
        )
    )
    rig = Rig(probe, command_topic="remapped_request")
    rig.wait_until_forwarding()
    nodes = [probe.wait_for_process(name) for name in ("gate", "monitor")]
    last_forwarded_time = rig.get_forwarded_commands()[-1].time
    run.send_signal(signal_number)
    assert run.wait(60) == (0 if signal_number == signal.SIGINT else -signal_number)
    probe.wait_until(lambda: not any(map(is_alive, nodes)), "the nodes to end")
    assert rig.get_contingency_commands(last_forwarded_time)
    assert not [*ros_home.rglob("*.latch"), *ros_home.rglob("*.running")]


def test_ready_nodes_are_small_and_compile_nothing(rig_model, probe, start_process, tmp_path):
    output = tmp_path / "output"
    # With this set, numba prints a line for each kernel that it loads or compiles.
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    with output.open("w") as file:
        start_process(
            build_run_command(rig_model, namespace=probe.namespace), env=environment, stdout=file
        )
    probe.wait_for_mode("waiting")
    probe.wait_until(lambda: probe.node.count_subscribers(topics.SAMPLES), "the monitor")
    output_when_ready = output.read_text()
    assert "[cache]" in output_when_ready

    rig = Rig(probe)
    for fault, alert in [("excessive command", "command limited"), ("offset", "alarm")]:
        probe.wait_until(lambda: len(rig.get_forwarded_commands()) > 50, "healthy driving")
        rig.fault = fault
        probe.wait_for_alert(alert)
    assert output.read_text() == output_when_ready
    for node in map(probe.wait_for_process, ("gate", "monitor")):
        assert node.memory_info().rss < 250e6
        mapped = " ".join(mapping.path for mapping in node.memory_maps())
        assert not [name for name in ("torch", "sklearn", "pandas") if f"/{name}/" in mapped]


def test_neither_node_imports_a_training_library(rig_model, probe, start_process, tmp_path):
    log = tmp_path / "imports"
    # With this set, each Python process prints a line to stderr for each module that it imports.
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    with log.open("w") as file:
        start_process(
            build_run_command(rig_model, namespace=probe.namespace), env=environment, stderr=file
        )
    rig = Rig(probe)
    probe.wait_until(lambda: len(rig.get_forwarded_commands()) > 50, "healthy driving")
    rig.fault = "offset"
    probe.wait_for_alert("alarm")
    packages = re.findall(r"^import time:.*\| +(\w+)", log.read_text(), re.MULTILINE)
    assert {"numba", "rclpy"} <= set(packages)
    assert not {"torch", "sklearn", "tsfresh"} & set(packages)


def is_alive(process):
    """Return whether `process` exists and is not a zombie."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@needs_launch
def test_launch_refuses_a_missing_model_once(tmp_path):
    output = run_expecting_input_error(build_launch_command(model=tmp_path / "absent.model"))
    assert output.count("can't read the model") == 1


@needs_launch
@pytest.mark.parametrize("is_example", [False, True])
def test_launch_guards_a_robot_or_else_the_example(
    rig_model, make_probe, start_process, is_example
):
    probe = make_probe("/ood_demo" if is_example else "/")
    command = build_launch_command() if is_example else build_launch_command(model=rig_model)
    launch = start_process(command, stdout=subprocess.PIPE, text=True)
    if is_example:
        probe.wait_until(lambda: probe.mode == "active", "the example", timeout_seconds=600)
    else:
        Rig(probe).wait_until_forwarding()
    launch.send_signal(signal.SIGINT)
    output = launch.communicate(timeout=60)[0]
    assert launch.returncode == 0
    assert ("No real robot is guarded" in output) == is_example
    assert output.count("finished cleanly") == 2 + is_example


@needs_launch
def test_a_pushed_namespace_is_not_doubled_and_sigterm_leaves_no_orphans(
    rig_model, probe, start_process, tmp_path
):
    parent = tmp_path / "robot.launch.xml"
    parent.write_text(
        """<launch><group>
          <push_ros_namespace namespace="$(var namespace)"/>
          <include file="$(find-pkg-share ood_monitor)/launch/monitor.launch.py"/>
        </group></launch>"""
    )
    arguments = [f"model:={rig_model}", f"namespace:={probe.namespace[1:]}"]
    launch, rig = start_process(["ros2", "launch", str(parent), *arguments]), Rig(probe)
    rig.wait_until_forwarding()
    nodes = [probe.wait_for_process(name) for name in ("gate", "monitor")]
    last_forwarded_time = rig.get_forwarded_commands()[-1].time
    launch.terminate()
    probe.wait_until(lambda: not any(map(is_alive, nodes)), "the nodes to end")
    assert rig.get_contingency_commands(last_forwarded_time)
