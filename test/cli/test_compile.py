import os
import subprocess
import sys

import pytest
from support.replays import get_trained_model

from ood_monitor.cli import main
from ood_monitor.model import save_model

COUNT_COMPILATIONS_SCRIPT = """
import sys
from numba.core import event
from ood_monitor.api import Guard
with event.install_recorder("numba:compile") as compiled:
    guard = Guard.load(sys.argv[1], shadow=True)
    for step in range(100):
        guard.step([step // 80 * 9.0] * len(guard.state_channels), step / 50)
print(len(compiled.buffer))
"""


@pytest.mark.long
def test_first_start_after_compile_compiles_nothing(tmp_path):
    save_model(get_trained_model(), model := tmp_path / "robot.model")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_python(*arguments):
        """Return the output of a Python subprocess that uses the test's own numba cache."""
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    assert str(tmp_path / "cache") in run_python("-m", "ood_monitor", "compile", model)
    assert run_python("-c", COUNT_COMPILATIONS_SCRIPT, model) == "0\n"


def test_invalid_model_file_is_rejected(tmp_path, capsys):
    (tmp_path / "robot.model").write_text("notes")
    assert main(["compile", str(tmp_path / "robot.model")]) == 1
    assert "robot.model" in capsys.readouterr().err
