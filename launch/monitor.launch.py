"""Guards a robot with `model:=`, or else runs the cartpole example.

It does not import ood_monitor, whose Python environment need not be that of `ros2`.
"""

import os
import subprocess
import tempfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.logging import get_logger, launch_config
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage, FindPackagePrefix

from launch import LaunchDescription

PACKAGE = "ood_monitor"
EXAMPLE = "cartpole"
EXAMPLE_NAMESPACE = "/ood_demo"
ARGUMENTS = {
    "model": ("", "A trained model. Without one, a simulated cartpole is guarded."),
    "profile": ("", "Timeouts, limits and contingencies, in place of the model's."),
    "shadow": ("false", "Decide and report, but never act on the robot."),
    "use_sim_time": ("false", "Follow /clock."),
    "namespace": ("", "Put the nodes and every topic under this."),
}


def load_restart_policy():
    """Return the module ood_monitor.ros.restart_policy, from its copy beside the executables."""
    path = Path(FindPackagePrefix(PACKAGE).find(PACKAGE), "lib", PACKAGE, "restart_policy.py")
    spec = spec_from_file_location(path.stem, path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


restart_policy = load_restart_policy()
PARENT_ENVIRONMENT = {restart_policy.PARENT_PID_VARIABLE: str(os.getpid())}


def generate_launch_description():
    """Return the launch description: the argument declarations, then the nodes."""
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])


def create_actions(context):
    """Return the gate and monitor nodes, and the example's simulator if no model is given.

    Creates the nodes' status directory under the launch's log directory.
    """
    arguments = {name: context.launch_configurations[name] for name in ARGUMENTS}
    status_directory = Path(tempfile.mkdtemp(prefix=PACKAGE, dir=launch_config.log_dir))
    # A parent that pushes its `namespace` argument also passes it down to us.
    pushed_namespace = context.launch_configurations.get("ros_namespace", "").rstrip("/")
    if f"/{pushed_namespace}".endswith(f"/{arguments['namespace'].strip('/')}"):
        arguments["namespace"] = ""
    if arguments["model"]:
        return create_guard_nodes(arguments, status_directory, {})
    get_logger(PACKAGE).warning(
        f"No real robot is guarded: this is the simulated {EXAMPLE}, under {EXAMPLE_NAMESPACE}. "
        "Give model:=FILE to guard yours. The first start trains the example's model."
    )
    arguments |= {"model": get_example_model_path(context), "namespace": EXAMPLE_NAMESPACE}
    simulator = Node(
        package=PACKAGE,
        executable="simulator",
        namespace=EXAMPLE_NAMESPACE,
        arguments=[EXAMPLE],
        remappings=[("effort_request", "effort")] if parse_boolean(arguments, "shadow") else [],
        additional_env=PARENT_ENVIRONMENT,
        output="screen",
    )
    # Each run of the example starts without the previous run's latch.
    return [
        *create_guard_nodes(arguments, status_directory, {"ROS_HOME": str(status_directory)}),
        simulator,
    ]


def create_guard_nodes(arguments, status_directory, environment):
    """Return the gate and monitor nodes, which respawn as the restart policy allows."""
    parameters = {
        "model": make_path_parameter(arguments["model"]),
        "profile": make_path_parameter(arguments["profile"]),
        "shadow": parse_boolean(arguments, "shadow"),
        "use_sim_time": parse_boolean(arguments, "use_sim_time"),
    }

    policy = restart_policy.RestartPolicy(status_directory)

    def on_node_exit(event, context):
        """Record a node's exit; raise RuntimeError if the policy forbids a respawn."""
        if context.is_shutdown:
            return
        fatal_error = policy.record_exit(event.process_name, event.pid, event.returncode)
        if fatal_error is not None:
            raise RuntimeError(fatal_error)

    return [
        Node(
            package=PACKAGE,
            executable=name,
            namespace=arguments["namespace"] or None,
            parameters=[parameters],
            additional_env=environment | policy.environment | PARENT_ENVIRONMENT,
            output="screen",
            respawn=True,
            respawn_delay=restart_policy.RESTART_DELAY_SECONDS,
            on_exit=on_node_exit,
        )
        for name in ("gate", "monitor")
    ]


def get_example_model_path(context):
    """Run the simulator to get the example's model path; it trains the model on first use."""
    simulator = ExecutableInPackage("simulator", PACKAGE).perform(context)
    result = subprocess.run(
        [simulator, EXAMPLE, "--print-model"], stdout=subprocess.PIPE, text=True
    )
    if result.returncode:
        raise RuntimeError("the example has no model, for the reason above")
    return result.stdout.splitlines()[-1]


def make_path_parameter(text):
    """Return the path `text` as a string parameter, with `~` expanded."""
    # The shell leaves a ~ after := alone, and launch would read the text as YAML.
    return ParameterValue(text and str(Path(text).expanduser()), value_type=str)


def parse_boolean(arguments, name):
    """Return the launch argument `name` as a bool; raise RuntimeError unless true or false."""
    if arguments[name].lower() not in ("true", "false"):
        raise RuntimeError(f"{name} must be true or false, not {arguments[name]!r}")
    return arguments[name].lower() == "true"
