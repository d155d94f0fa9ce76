from dataclasses import replace

import numpy as np
import pytest

from ood_monitor.errors import InputError
from ood_monitor.model import Model, apply_profile, load_model, save_model
from ood_monitor.model import file as model_file
from ood_monitor.model.envelope import CommandChannelModel, Envelope
from ood_monitor.profile import Profile
from ood_monitor.utils.files import write_atomically

PROFILE = Profile(rate=10, state={"b": {}, "a": {"kind": "angle"}}, command={"u": {"max": 1}})
CHANNEL = CommandChannelModel(kind="position", feedback_index=1, max_rate=2.5, is_noisy=True)
ENVELOPE = replace(
    Envelope.create_unbounded(PROFILE), noise=np.array([0.25, 0.5]), command_channels=[CHANNEL]
)
MODEL = Model(profile=PROFILE, envelope=ENVELOPE, provenance={"by": "é"})


@pytest.fixture
def path(tmp_path):
    save_model(MODEL, tmp_path / "robot.model")
    return tmp_path / "robot.model"


def test_a_model_loads_as_it_was_saved(path):
    loaded = load_model(path)
    assert (loaded.profile, loaded.provenance) == (PROFILE, MODEL.provenance)
    assert list(loaded.profile.state) == ["b", "a"]
    assert loaded.envelope.command_channels == [CHANNEL]
    assert loaded.envelope.noise.tolist() == [0.25, 0.5]
    with pytest.raises(InputError, match="no detectors"):
        _ = loaded.detection


@pytest.mark.parametrize(
    ("channels", "message"),
    [([], "links has 0 entries"), ([replace(CHANNEL, feedback_index=2)], "state channel 2")],
)
def test_an_envelope_that_does_not_fit_the_profile_is_refused(path, channels, message):
    save_model(replace(MODEL, envelope=replace(ENVELOPE, command_channels=channels)), path)
    with pytest.raises(InputError, match=f"damaged: .*{message}"):
        load_model(path)


def test_a_changed_byte_or_a_truncation_is_detected(path):
    content = path.read_bytes()
    for index in np.random.default_rng(0).integers(0, len(content), 60):
        for damaged in (
            content[:index],
            content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="damaged"):
                load_model(path)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("FORMAT_VERSION", 0, "upgrade"), ("MAX_MODEL_BYTES", 9, "limit")],
)
def test_a_newer_or_oversized_model_is_refused(path, monkeypatch, limit, value, message):
    monkeypatch.setattr(model_file, limit, value)
    with pytest.raises(InputError, match=message):
        load_model(path)


def test_another_profile_may_change_the_guard_but_not_the_channels_or_rate():
    settings = PROFILE.model_dump()
    tighter = Profile(**settings | {"command": {"u": {"max": 0.5}}})
    assert apply_profile(MODEL, tighter).profile == tighter
    for change, cause in [
        ({"rate": 20}, "rate"),
        ({"state": {"a": {}, "b": {}}}, "state channels"),
    ]:
        with pytest.raises(InputError, match=cause):
            apply_profile(MODEL, Profile(**settings | change))


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
