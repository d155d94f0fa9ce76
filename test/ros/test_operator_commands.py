"""`status`, `history`, `reset` and `switch` against running nodes."""

import json
import subprocess
import sys
import time
from dataclasses import replace

from support.rig import Rig, make_rig_settings, write_profile
from support.scenarios import build_run_command, define_scenario

from ood_monitor.cli import main
from ood_monitor.model import load_model, save_model
from ood_monitor.ros.supervisor import stop_child


def run_cli(probe, *arguments):
    """Run `ood-monitor` with `arguments` in the probe's namespace; return the finished process."""
    command = [
        sys.executable,
        "-m",
        "ood_monitor",
        *map(str, arguments),
        "--namespace",
        probe.namespace,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def query_json(probe, subcommand):
    """Run `subcommand` with --json, and return its parsed output lines."""
    return [json.loads(line) for line in run_cli(probe, subcommand, "--json").stdout.splitlines()]


@define_scenario
def test_an_alarm_is_reported_persists_across_a_switch_and_is_reset(
    start_guard, probe, rig_model, tmp_path
):
    model, other_model = load_model(rig_model), tmp_path / "other.model"
    save_model(replace(model, provenance=model.provenance | {"notes": ["another"]}), other_model)
    settings = make_rig_settings(black_box={"after": 0.5})
    settings["detection"]["mute"] = ["/joint_states/joint0/position"]
    start_guard(rig_model, profile=write_profile(tmp_path, settings))
    rig = Rig(probe)
    rig.wait_until_forwarding()
    rig.fault = "offset"
    probe.wait_for_mode("latched")
    rig.clear_fault()
    status_output = run_cli(probe, "status")
    assert not status_output.stderr
    status_output = status_output.stdout
    assert status_output.startswith("mode      latched: ") and "joint1" in status_output
    assert (
        "topic     /joint_states: " in status_output
        and "muted     /joint_states/joint0" in status_output
    )
    event = probe.wait_until(
        lambda: [entry for entry in query_json(probe, "history") if entry["black_box"]]
    )[0]
    assert main(["replay", str(rig_model), event["black_box"]]) == 0

    refused = run_cli(probe, "switch", tmp_path / "rig.yaml")
    assert refused.returncode == 1 and "keeps its model" in refused.stderr
    assert run_cli(probe, "switch", other_model).returncode == 0
    (status,) = query_json(probe, "status")
    assert (status["mode"], status["model"]) == ("latched", load_model(other_model).digest)
    assert run_cli(probe, "reset").returncode == 0
    rig.wait_until_forwarding()

    latch_count = [received.message.data for received in probe.modes].count("latched")
    assert run_cli(probe, "switch", rig_model).returncode == 0
    rig.wait_until_forwarding()
    assert [received.message.data for received in probe.modes].count("latched") == latch_count
    rig.fault = "offset"
    probe.wait_for_mode("latched")


@define_scenario
def test_respawned_nodes_keep_the_switched_model_and_the_settings_in_force(
    start_guard, probe, rig_model, tmp_path
):
    model, other_model = load_model(rig_model), tmp_path / "other.model"
    save_model(replace(model, provenance=model.provenance | {"notes": ["another"]}), other_model)
    digest, settings = load_model(other_model).digest, make_rig_settings()
    settings["detection"]["mute"] = ["/joint_states/joint0/position"]
    start_guard(rig_model, profile=write_profile(tmp_path, settings))
    rig = Rig(probe)
    rig.wait_until_forwarding()
    assert run_cli(probe, "switch", other_model).returncode == 0
    other_model.unlink()
    for name, cause in ("monitor", "verdict late"), ("gate", "latched before the restart"):
        rig.wait_until_forwarding()
        kill_time = time.monotonic()
        probe.wait_for_process(name).kill()
        probe.wait_for_alert(cause, since=kill_time)
        probe.wait_until(lambda: probe.request_reset().success)
    rig.wait_until_forwarding()
    assert query_json(probe, "status")[0]["model"] == digest
    assert "muted     /joint_states/joint0" in run_cli(probe, "status").stdout


def test_shadow_counts_every_stop_and_its_hours_across_restarts(
    probe, start_process, rig_model, capsys
):
    def start_shadow():
        nodes = start_process(build_run_command(rig_model, shadow=True, namespace=probe.namespace))
        probe.modes.clear()
        probe.wait_for_mode("active")
        return nodes

    rig, nodes = Rig(probe, command_topic="effort"), start_shadow()
    for _ in range(2):
        rig.fault = "NaN state"
        probe.wait_for_mode("latched")
        rig.clear_fault()
        probe.wait_for_mode("active")
    stop_child(nodes)
    assert main(["inspect", str(rig_model), "--json"]) == 0
    tally = json.loads(capsys.readouterr().out)["shadow"]
    assert tally["stops"] == 2 and tally["hours"] > 0

    start_shadow()
    (status,) = query_json(probe, "status")
    assert status["would_be_stops"] == 2 and status["shadow_hours"] > tally["hours"]
    assert status["verdict"].startswith("Not ready to arm")
    assert status["events"][0]["event"] == "state not finite"
    assert status["events"][0]["end"] >= status["events"][0]["time"]


def test_a_missing_gate_is_reported_in_one_line(probe):
    result = run_cli(probe, "reset")
    assert result.returncode == 1
    assert (
        result.stderr.startswith("ood-monitor: no gate answers") and result.stderr.count("\n") == 1
    )
