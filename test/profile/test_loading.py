import pytest

from ood_monitor.errors import InputError
from ood_monitor.profile import load_profile

VALID_PROFILE = """\
rate: 50
state:
  /odom/x: {kind: cumulative}
  007:
command:
  /cmd/u: {min: -1, max: 1}
topics:
  /odom:
    type: nav_msgs/Odometry
    rate: 50
    timeout: 0.5
guard:
"""
ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.fixture
def profile_loader(tmp_path):
    """A function that writes text or bytes to a file and loads it as a profile."""

    def load_content(content):
        path = tmp_path / "robot.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_profile(path)

    return load_content


def test_keys_stay_strings_and_null_sections_get_defaults(profile_loader):
    profile = profile_loader(VALID_PROFILE)
    assert [(name, channel.kind) for name, channel in profile.state.items()] == [
        ("/odom/x", "cumulative"),
        ("007", "value"),
    ]
    assert profile.topics["/odom"].type == "nav_msgs/msg/Odometry"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + VALID_PROFILE.replace("\n", "\r\n"),
        VALID_PROFILE.encode("utf-16"),
        f"---\n{VALID_PROFILE}...\n",
        VALID_PROFILE.replace("0.5", "5e-1").replace("50", "'50'"),
        VALID_PROFILE.replace("{min: -1, ", "{<<: {min: -1}, "),
    ],
)
def test_equivalent_encodings_and_syntax_give_the_same_profile(profile_loader, content):
    assert profile_loader(content) == profile_loader(VALID_PROFILE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("timeout", "timout", "line 11: topics > /odom > timout: unknown key; .* 'timeout'"),
        ("state", "State", "line 2: State: unknown key; the nearest is 'state'"),
        ("cumulative", "angel", "line 3: state > /odom/x > kind: .* nearest is 'angle'"),
        ("guard:", "guard: {operator: {topc: /a}}", "line 12: .* nearest is 'topic'"),
        ("0.5", "0,5", "line 11: .* should be a valid number, not '0,5'"),
        ("0.5", ".nan", "line 11: .* finite"),
        ("max: 1", "max: -2", r"line 6: command > /cmd/u: min \(-1\) is above max"),
        ("007:", "/odom/x:", "line 4: state > /odom/x: is already on line 3"),
        ("007:", "/cmd/u:", "line 6: .* is a state channel too"),
        ("cumulative", "quaternion", "line 3: .* four channels in a row"),
        ("007:", "/odom/y:\nrate: 1", "line 5: rate: is already on line 1"),
        ("rate: 50\nstate", "state", "the key 'rate' is missing"),
        ("rate: 50\nstate", "rate: 5000\nstate", "line 1: rate: .* 2000"),
        ("007:", "\n  ".join(f"c{n}:" for n in range(300)), "line 2: state: has too many.* 256"),
        ("guard:", "detection: {window: 100000000}", "line 12: detection > window"),
        ("guard:", "veto: {home: {/odom/X: 0}}", "line 12: veto: .*/odom/x"),
        ("  007", "\t007", "line 4: .* tab"),
        (VALID_PROFILE, "rate: 50\nstate: {a: }\ntopics: {a: {rate: 10, timeout: 1}}", "has 10 Hz"),
        (VALID_PROFILE, "", "not a profile"),
        (VALID_PROFILE, "a: &a [*a]", "not valid YAML"),
        (VALID_PROFILE, ALIAS_BOMB, "more than 50000 entries"),
        (VALID_PROFILE, "#" * 2**20, "too large"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_profile_raises_a_one_line_error(profile_loader, old, new, message):
    with pytest.raises(InputError, match=message) as raised:
        profile_loader(VALID_PROFILE.replace(old, new))
    assert "\n" not in str(raised.value)


def test_error_names_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        load_profile(tmp_path / "absent.yaml")
