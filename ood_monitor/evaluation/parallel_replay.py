"""Replays many recordings, in local processes or on a Dask cluster."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ood_monitor.errors import InputError
from ood_monitor.evaluation.replay import ReplayResult, replay_recording
from ood_monitor.model import Model
from ood_monitor.utils.extras import require_extra

# Bounds the wait for a scheduler, so that a wrong address fails promptly.
CONNECT_TIMEOUT_SECONDS = 10


def replay_on_cores(
    model: Model, recordings: Sequence[str], job_count: int, traced: bool
) -> Iterator[ReplayResult]:
    """Replay `recordings` in `job_count` processes (-1: one per core); yield results in order."""
    import joblib

    worker_count = min(joblib.effective_n_jobs(job_count), len(recordings))
    # Memory-mapped arrays are read-only, and numba would compile every kernel again for those.
    parallel = joblib.Parallel(worker_count, return_as="generator", max_nbytes=None)
    yield from parallel(
        joblib.delayed(replay_recording)(model, recording, traced) for recording in recordings
    )


def replay_on_cluster(
    model: Model, recordings: Sequence[str], address: str, traced: bool
) -> Iterator[ReplayResult]:
    """Replay `recordings` on the Dask cluster at `address`, and yield the results in order.

    The workers must find each recording at the same absolute path. Waits for a worker if there is
    none, and raises InputError if the scheduler is unreachable.
    """
    require_extra("dask", "distributed")
    import distributed

    try:
        # A client that fails on a malformed address hangs, and then prints a traceback.
        distributed.comm.resolve_address(address)
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"can't reach a Dask scheduler at {address}: {cause}") from error
    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("waiting for a worker to join %s", address)
            client.wait_for_workers(1)
        remote_model = client.scatter(model, broadcast=True, hash=False)
        paths = [str(Path(recording).absolute()) for recording in recordings]
        futures = [
            client.submit(replay_recording, remote_model, path, traced, pure=False)
            for path in paths
        ]
        for recording, path, future in zip(recordings, paths, futures, strict=True):
            try:
                replay = future.result()
                message = replay.error and replay.error.replace(path, str(Path(recording)))
                yield replace(replay, recording=recording, error=message)
            except Exception as error:  # A worker died, or has no ood_monitor.
                cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                yield ReplayResult(recording, error=f"{recording} failed on the cluster: {cause}")
