"""Trains both kinds of veto, and keeps the better of those that are shown to protect the robot."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from ood_monitor.model.veto import CalibratedVetoComponent, ReachBackComponent, VetoComponent
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import list_regions
from ood_monitor.signals.samples import Samples
from ood_monitor.training.veto.chunks import MIN_CHUNK_LENGTH, split_held_out, split_into_chunks
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.training.veto.model_selection import DynamicsSelector
from ood_monitor.training.veto.rac import RECORD_FAILURES_ADVICE, train_rac

DISPLAY_NAMES = {"reach_back": "reach-back", "rac": "RAC"}
SET_LIMITS_ADVICE = (
    "set min and max on the state channels that must stay in range, or a keep-out zone"
)
# A veto that replaces more of the healthy commands than this is controlling the robot itself.
MAX_REPLACED_FRACTION = 0.5
# Above this fraction, the notes name the limit that causes the replacements.
NOTABLE_REPLACED_FRACTION = 0.02


def train_veto(
    profile: Profile, runs: Sequence[Samples], exploration: Sequence[Samples] = ()
) -> VetoComponent:
    """Return the trained veto, or a component of kind "none" whose notes say why there is none.

    `runs` are healthy. `exploration` holds runs of random commands that end in failure, for RAC.
    """
    if profile.veto.kind == "none":
        return _make_no_veto("the profile sets veto.kind to none.")
    if not profile.command:
        return _make_no_veto("the profile has no command channels.")
    if profile.guard.is_command_read_only:
        return _make_no_veto("the command channels are only watched.")
    if not list_regions(profile) and not exploration:
        return _make_no_veto(
            "there are neither state limits nor exploration runs. For reach-back, "
            f"{SET_LIMITS_ADVICE}. For RAC, {RECORD_FAILURES_ADVICE}."
        )
    chunks = split_into_chunks(runs)
    if not chunks:
        return _make_no_veto(
            f"no healthy run has {MIN_CHUNK_LENGTH} consecutive samples; record longer ones."
        )
    # Trial steps and trial policies may overflow; each is checked, and discarded if it did.
    with np.errstate(all="ignore"):
        candidates, rejections = _train_candidates(profile, runs, chunks, exploration)
    rejection_notes = [
        f"Not {DISPLAY_NAMES[kind]}, because {reason}." for kind, reason in rejections.items()
    ]
    if not candidates:
        return _make_no_veto("the data supports none. " + " ".join(rejection_notes))
    # A kind that holds the limits is preferred to one that only catches recorded failures.
    best, *others = sorted(
        candidates, key=lambda candidate: (not candidate.holds_limits, candidate.replaced_fraction)
    )
    notes = _describe_selection(best, others)
    return replace(best, notes=notes + rejection_notes if exploration else notes)


def _train_candidates(
    profile: Profile,
    runs: Sequence[Samples],
    chunks: Sequence[Samples],
    exploration: Sequence[Samples],
) -> tuple[list[CalibratedVetoComponent], dict[str, str]]:
    """Train the requested kinds of veto; return those that qualify, and why others don't."""
    requested = list(DISPLAY_NAMES) if profile.veto.kind == "auto" else [profile.veto.kind]
    rejections = {
        "reach_back": f"the state has no limits; {SET_LIMITS_ADVICE}",
        "rac": f"there are no exploration runs; {RECORD_FAILURES_ADVICE}",
    }
    trained: list[CalibratedVetoComponent] = []
    selector = DynamicsSelector(profile, runs, chunks)
    try:
        if list_regions(profile) and "reach_back" in requested:
            trained.append(selector.train_reach_back())
    except UnsupportedVetoError as error:
        rejections["reach_back"] = str(error)
    try:
        if exploration and "rac" in requested:
            _, held_out = split_held_out(chunks)
            trained.append(train_rac(profile, held_out, exploration, selector.get_evaluator()))
    except UnsupportedVetoError as error:
        rejections["rac"] = str(error)
    for component in trained:
        if component.replaced_fraction > MAX_REPLACED_FRACTION and profile.veto.kind == "auto":
            rejections[component.kind] = (
                f"it would change {component.replaced_fraction:.0%} of healthy commands, mostly "
                f"for {component.replacement_cause}; check that, or name it in veto.kind"
            )
        else:
            del rejections[component.kind]
    qualified = [component for component in trained if component.kind not in rejections]
    return qualified, {kind: rejections[kind] for kind in requested if kind in rejections}


def _describe_selection(
    best: CalibratedVetoComponent, others: Sequence[CalibratedVetoComponent]
) -> list[str]:
    """Return the notes on the selected veto, its reserves, and the kinds that were not selected."""
    notes = [f"Veto: {_describe_candidate(best)}"]
    notes += [f"Passed over: {_describe_candidate(other)}" for other in others]
    if not best.holds_limits:
        notes.append("It has not been shown to stop a controller that seeks the failure.")
    if isinstance(best, ReachBackComponent) and best.reserves:
        for reserve, names in groupby(best.reserves, best.reserves.get):
            notes.append(f"It keeps {reserve:g} in reserve from {', '.join(names)}.")
    return notes + best.notes


def _describe_candidate(component: CalibratedVetoComponent) -> str:
    """Return a sentence on a veto's protection, and on the healthy commands that it replaces."""
    is_notable = component.replaced_fraction > NOTABLE_REPLACED_FRACTION
    cause = f", mostly for {component.replacement_cause}" if is_notable else ""
    return (
        f"{DISPLAY_NAMES[component.kind]}. It {component.protection}, and changes "
        f"{component.replaced_fraction:.1%} of held-out healthy commands{cause}."
    )


def _make_no_veto(reason: str) -> VetoComponent:
    """Return a component of kind "none", with `reason` as its only note."""
    return VetoComponent(notes=[f"No veto: {reason}"])
