"""The nodes' ROS parameters. Every other setting is in the profile."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.exceptions import InvalidParameterTypeException
from rclpy.node import Node

from ood_monitor.detection.tuning import recalibrate_model
from ood_monitor.errors import InputError, describe_exception
from ood_monitor.model import Model, apply_profile, inherit_running_settings, load_model
from ood_monitor.profile import load_profile
from ood_monitor.ros.switched_model import load_switched_model

Prepared = TypeVar("Prepared")


def declare_parameter(node: Node, name: str, default: Any, read_only: bool = True) -> Any:
    """Declare the ROS parameter `name` and return its value; raise InputError on a wrong type."""
    try:
        return node.declare_parameter(name, default, ParameterDescriptor(read_only=read_only)).value
    except InvalidParameterTypeException as error:
        raise InputError(f"the parameter {name} must be a {type(default).__name__}") from error


def load_model_from_parameters(node: Node) -> Model:
    """Declare the parameters `model` and `profile`, and return the model that they specify.

    If `profile` is set, it is applied to the model. Raises InputError if either is unusable.
    A node that is respawned after a switch gets the switched model instead.
    """
    model_path = declare_parameter(node, "model", "", read_only=False)
    profile_path = declare_parameter(node, "profile", "")
    if not model_path:
        raise InputError("no model was given: add --ros-args -p model:=FILE")
    if switched_model := load_switched_model():
        return switched_model
    model = load_model(model_path)
    if profile_path:
        model = apply_profile(model, load_profile(Path(profile_path)))
    return _apply_budget(model)


def _apply_budget(model: Model) -> Model:
    """Return `model` with the thresholds for its profile's false-alarm budget."""
    return replace(model, detectors=replace(model.detection, calibration=recalibrate_model(model)))


class ModelLoader(Generic[Prepared]):
    """Loads a model and calls `prepare` on it in a thread, whenever the parameter `model` is set.

    `status` is "", "loading", or the reason why the latest model was rejected. A new model
    inherits the settings of the one that `get_running_model` returns.
    """

    def __init__(
        self,
        node: Node,
        get_running_model: Callable[[], Model],
        prepare: Callable[[Model], Prepared],
    ) -> None:
        self.status = ""
        self._get_running_model, self._prepare = get_running_model, prepare
        self._thread_pool = ThreadPoolExecutor(1)
        self._load_future: Future[tuple[Model, Prepared]] | None = None
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def take_loaded_model(self) -> tuple[Model, Prepared] | None:
        """Return a newly loaded model and the result of `prepare`, once; otherwise None.

        A failed load returns None, and stores its error in `status`.
        """
        if not (self._load_future and self._load_future.done()):
            return None
        future, self._load_future, self.status = self._load_future, None, ""
        try:
            return future.result()
        except Exception as error:  # The running model stays in use.
            self.status = str(error) if isinstance(error, InputError) else describe_exception(error)
            return None

    def _on_set_parameters(self, parameters: list[Any]) -> SetParametersResult:
        """Start loading if `parameters` includes `model`. The update is always accepted."""
        for path in (parameter.value for parameter in parameters if parameter.name == "model"):
            self._load_future = self._thread_pool.submit(self._load_and_prepare, path)
            self.status = "loading"
        return SetParametersResult(successful=True)

    def _load_and_prepare(self, path: str) -> tuple[Model, Prepared]:
        """Return the model at `path`, with the running model's settings, and its prepared value."""
        model = _apply_budget(inherit_running_settings(load_model(path), self._get_running_model()))
        return model, self._prepare(model)
