"""Keeps a copy of the model that the gate switched to, for the nodes that are respawned.

The copy is in the supervisor's status directory, which each new start creates afresh. It has the
settings that were in force, and doesn't depend on the user's files, which may have changed since.
"""

import os
from dataclasses import replace
from pathlib import Path

from ood_monitor.model import Model, load_model, save_model
from ood_monitor.ros.restart_policy import STATUS_DIRECTORY_VARIABLE

STAGED_FILE_NAME, SWITCHED_FILE_NAME = "staged.model", "switched.model"
# The copy has a checksum of its own, so its provenance has the digest by which the nodes know it.
DIGEST_KEY = "switched_digest"


def stage_switched_model(model: Model) -> None:
    """Save `model` as STAGED_FILE_NAME in the status directory, if there is one.

    It takes effect at `commit_switched_model`. Raises InputError if it can't be written.
    """
    if directory := _get_status_directory():
        provenance = model.provenance | {DIGEST_KEY: model.digest}
        save_model(replace(model, provenance=provenance), directory / STAGED_FILE_NAME)


def commit_switched_model() -> None:
    """Make the staged copy the one that a respawned node loads."""
    if directory := _get_status_directory():
        (directory / STAGED_FILE_NAME).replace(directory / SWITCHED_FILE_NAME)


def load_switched_model() -> Model | None:
    """Return the model of the last switch under this supervisor, or None if there was none."""
    directory = _get_status_directory()
    if not (directory and (directory / SWITCHED_FILE_NAME).exists()):
        return None
    model = load_model(directory / SWITCHED_FILE_NAME)
    provenance = dict(model.provenance)
    digest = provenance.pop(DIGEST_KEY)
    return replace(model, provenance=provenance, digest=digest)


def _get_status_directory() -> Path | None:
    """Return the supervisor's status directory, or None for a node that has no supervisor."""
    path = os.environ.get(STATUS_DIRECTORY_VARIABLE)
    return Path(path) if path else None
