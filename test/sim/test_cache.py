import pytest

from ood_monitor.errors import InputError
from ood_monitor_sim.cache import compute_fingerprint, get_cache_directory


def test_fingerprint_depends_on_code_profiles_urdfs_and_library_versions(tmp_path):
    (tmp_path / "inner").mkdir()
    fingerprints = [
        compute_fingerprint((tmp_path,), "1.0"),
        compute_fingerprint((tmp_path,), "1.1"),
    ]
    for name in ("inner/a.py", "a.yaml", "a.urdf"):
        for content in ("one", "two"):
            (tmp_path / name).write_text(content)
            fingerprints.append(compute_fingerprint((tmp_path,), "1.1"))
    assert len(set(fingerprints)) == len(fingerprints)
    (tmp_path / "a.pyc").write_text("compiled")
    assert compute_fingerprint((tmp_path,), "1.1") == fingerprints[-1]


def test_cache_directory_error_names_xdg_cache_home(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        get_cache_directory()
