"""Selects the servo model or the general model, by their errors on held-out stops."""

import contextlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ood_monitor.guard.commands.channel_models import resolve_channel_models
from ood_monitor.model.veto import ReachBackComponent
from ood_monitor.model.veto.reach_back_parameters import MAX_COMMAND_COUNT
from ood_monitor.profile import Profile
from ood_monitor.profile.regions import list_regions
from ood_monitor.signals.samples import Samples
from ood_monitor.training.data.envelope import measure_envelope
from ood_monitor.training.veto.errors import UnsupportedVetoError
from ood_monitor.training.veto.general.calibration import calibrate_reach_back
from ood_monitor.training.veto.general.dynamics_fit import RECORD_MOTION_ADVICE, DynamicsFit
from ood_monitor.training.veto.general.rollout_evaluator import RolloutEvaluator
from ood_monitor.training.veto.servos.servo_fit import ServoFit

# If the servo model's reserves are under this fraction of the distance from home, the general model
# has little to gain, and it is slow to fit.
SMALL_RESERVE_FRACTION = 0.25
# The general model extrapolates worse, so its error must be under this fraction of the other's.
MAX_GENERAL_ERROR_RATIO = 0.7


class DynamicsSelector:
    """Fits the two models of the dynamics as they are needed, the general one at most once."""

    def __init__(
        self, profile: Profile, runs: Sequence[Samples], chunks: Sequence[Samples]
    ) -> None:
        self._profile, self._runs, self._chunks = profile, runs, chunks
        self._channel_models = resolve_channel_models(profile, measure_envelope(profile, chunks))

    def train_reach_back(self) -> ReachBackComponent:
        """Return reach-back on the better model; raise UnsupportedVetoError if neither fits."""
        if (command_count := len(self._profile.command)) > MAX_COMMAND_COUNT:
            raise UnsupportedVetoError(
                f"there are {command_count} command channels, and it can model {MAX_COMMAND_COUNT}"
            )
        try:
            servo_fit = ServoFit(self._profile, self._runs, self._channel_models)
            servo_component = servo_fit.build_component()
        except UnsupportedVetoError as servo_error:
            try:
                return calibrate_reach_back(self._require_general_fit())
            except UnsupportedVetoError as general_error:
                reason = str(servo_error)
                if reason != str(general_error):
                    reason = f"as a robot of servos, {reason}. As any other robot, {general_error}"
                raise UnsupportedVetoError(reason) from None
        with contextlib.suppress(UnsupportedVetoError):
            if self._is_general_model_better(servo_fit):
                return calibrate_reach_back(self._require_general_fit())
        return servo_component

    def get_evaluator(self) -> RolloutEvaluator | None:
        """Return a simulation of the robot to test RAC in, or None if no model can be fitted."""
        if not list_regions(self._profile) or len(self._profile.command) > MAX_COMMAND_COUNT:
            return None
        return self._general_fit.evaluator if isinstance(self._general_fit, DynamicsFit) else None

    def _is_general_model_better(self, servo_fit: ServoFit) -> bool:
        """Return whether the servo model omits a limit, or has clearly larger prediction errors.

        May fit the general model, and raises UnsupportedVetoError if that fails.
        """
        limits = servo_fit.limits
        if not servo_fit.is_covered.all():
            return True
        if not (servo_fit.reserves > SMALL_RESERVE_FRACTION * limits.home_distances).any():
            return False
        general_errors = self._require_general_fit().measure_errors(servo_fit.stop_steps)
        general_error, servo_error = (
            (limits.compute_region_maxima(errors) / limits.home_distances).max()
            for errors in (general_errors, servo_fit.errors)
        )
        return bool(general_error < MAX_GENERAL_ERROR_RATIO * servo_error)

    def _require_general_fit(self) -> DynamicsFit:
        """Return the general model's fit, or raise the error that prevented it."""
        if isinstance(self._general_fit, UnsupportedVetoError):
            raise self._general_fit
        return self._general_fit

    @cached_property
    def _general_fit(self) -> DynamicsFit | UnsupportedVetoError:
        """The general model's fit, or its error, which is returned so that it is cached too."""
        try:
            return DynamicsFit(self._profile, self._chunks, self._channel_models)
        except UnsupportedVetoError as error:
            return error
        except np.linalg.LinAlgError:
            return UnsupportedVetoError(
                f"no model of the dynamics could be fitted; {RECORD_MOTION_ADVICE}"
            )
