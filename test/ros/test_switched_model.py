"""The copy of a switched model, which only a respawned node loads."""

from pathlib import Path

import pytest

from ood_monitor.model import inherit_running_settings, load_model
from ood_monitor.ros.restart_policy import STATUS_DIRECTORY_VARIABLE
from ood_monitor.ros.switched_model import (
    commit_switched_model,
    load_switched_model,
    stage_switched_model,
)


@pytest.mark.parametrize("file_name", ["format1.model", "format2.model"])
def test_committed_copy_is_loaded_under_the_same_supervisor_only(tmp_path, monkeypatch, file_name):
    model = load_model(Path(__file__).parents[1] / "stored" / file_name)
    model = inherit_running_settings(model, model)
    monkeypatch.setenv(STATUS_DIRECTORY_VARIABLE, str(tmp_path))
    stage_switched_model(model)
    assert load_switched_model() is None
    commit_switched_model()
    loaded = load_switched_model()
    assert (loaded.digest, loaded.provenance) == (model.digest, model.provenance)
    assert loaded.profile.model_dump() == model.profile.model_dump()
    monkeypatch.setenv(STATUS_DIRECTORY_VARIABLE, str(tmp_path / "next start"))
    assert load_switched_model() is None
    monkeypatch.delenv(STATUS_DIRECTORY_VARIABLE)
    assert load_switched_model() is None
