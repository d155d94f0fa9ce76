"""Compiles DEXTER's and PEDM's kernels in a second process, since numba uses one core in each."""

import contextlib
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator

import numpy as np
from numba.core import event

from ood_monitor.detection.signals import DetectorInputs
from ood_monitor.detection.statistics.published import PublishedSource
from ood_monitor.model.detection import DetectorSet


class _CompileListener(event.Listener):
    """Starts a subprocess that caches DEXTER's and PEDM's kernels, when numba first compiles.

    A compilation in this process shows that numba's cache is cold.
    """

    def __init__(self, detectors: DetectorSet) -> None:
        self._detectors = detectors
        self._thread = threading.Thread(target=self._run_subprocess)

    def on_start(self, _: event.Event) -> None:
        """On the first call, start the subprocess that compiles DEXTER's and PEDM's kernels."""
        if self._thread.ident is None:
            self._thread.start()

    def on_end(self, _: event.Event) -> None:
        """Do nothing: numba requires this method."""

    def wait_for_subprocess(self) -> None:
        """Block until the kernel-compiling subprocess has exited, if `on_start` started it."""
        if self._thread.ident is not None:
            self._thread.join()

    def _run_subprocess(self) -> None:
        """Compile DEXTER's and PEDM's kernels into numba's cache in a subprocess, and wait for it.

        The subprocess runs this module, with the components and one sample pickled on its stdin.
        Its failures are ignored.
        """
        signals, zero = self._detectors.signals, np.zeros(1)
        inputs = DetectorInputs(
            signals=np.zeros((1, signals.channel_count)),
            commands=np.zeros((1, signals.command_count)),
            age=zero,
            timing_error=zero,
            rate_error=zero,
            overdue_count=zero,
        )
        job = pickle.dumps((list(self._detectors.published.values()), inputs))
        # Whatever it fails to compile, this process then compiles itself.
        with contextlib.suppress(OSError):
            subprocess.run([sys.executable, "-m", __name__], input=job, capture_output=True)


@contextlib.contextmanager
def compile_published_in_background(detectors: DetectorSet) -> Iterator[None]:
    """Compile DEXTER's and PEDM's kernels into numba's cache in a subprocess, during the block.

    The subprocess starts only if the `with` body compiles a kernel. A normal exit waits for it.
    """
    listener = _CompileListener(detectors)
    with event.install_listener("numba:compile", listener):
        yield
    listener.wait_for_subprocess()


def _compile_from_stdin() -> None:
    """Unpickle DEXTER and PEDM components and a sample from stdin, and score it with each.

    The scores are discarded: the purpose is to fill numba's cache.
    """
    components, inputs = pickle.load(sys.stdin.buffer)
    for component in components:
        PublishedSource(component).compute_scores(inputs)


if __name__ == "__main__":
    _compile_from_stdin()
