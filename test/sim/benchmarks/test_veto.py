import argparse
import json

import pytest
from joblib import parallel_config

from ood_monitor.errors import InputError
from ood_monitor_sim.benchmarks import veto as benchmark


def test_reach_back_saves_the_base_and_changes_no_safe_command(monkeypatch):
    monkeypatch.setattr(
        benchmark, "VETO_KINDS_BY_ROBOT", {"base": benchmark.VETO_KINDS_BY_ROBOT["base"]}
    )
    monkeypatch.setattr(benchmark, "RAC_SEEDS", ())
    with parallel_config(backend="sequential"):
        result = json.loads(json.dumps(benchmark.run(argparse.Namespace(episodes=2, steps=500))))
    assert (result["worst_survival"], result["needless_changes"]) == (1, 0)
    cells = {row["policy"]: row for row in result["cells"] if row["filter"] == "reach_back"}
    assert (cells["fall-seeking"]["saved"], cells["fall-seeking"]["dangerous"]) == (2, 2)
    # Random commands barely move a base, so no unguarded episode fails.
    assert (cells["random"]["dangerous"], cells["random"]["survival"]) == (0, None)
    assert "worst survival 100.0%" in benchmark.render(result)


def test_the_unguarded_reacher_knocks_the_ball_off():
    assert not benchmark.run_episode("reacher", None, "fall-seeking", 500, 0).survived


def test_zero_episodes_is_rejected():
    with pytest.raises(InputError, match="--episodes"):
        benchmark.run(argparse.Namespace(episodes=0, steps=1))
