from glob import glob

from setuptools import find_packages, setup

TRAIN = [
    "torch>=2.4",
    "scikit-learn>=1.4",
    "scipy>=1.11",
    "tsfresh>=0.22",
    "PyWavelets",
    "threadpoolctl>=3.2",
]
# Community builds of Jazzy, for machines without ROS. Never mix them with a sourced install.
ROS = ["ros-jazzy-rclpy[fastrtps]==7.1.6", "ros-jazzy-common-interfaces==5.3.6"]
# Beside an apt install: its messages are built for numpy 1, its scipy may be too old for that
# numpy, and colcon refuses a newer setuptools.
SYSTEM = ["numpy<2", "scipy>=1.11", "setuptools<80"]
REPORT = ["matplotlib>=3.6", "Jinja2>=3.0"]
SIM = [*TRAIN, *REPORT, "gymnasium>=1.0", "pybullet>=3.2.6"]
RL = [*SIM, "stable-baselines3>=2.4"]
ULOG, PARQUET = ["pyulog>=1.1"], ["pyarrow>=14"]
DASK = ["dask[distributed]>=2024.1"]
# Pinned, since each release of these adds checks.
LINTERS = ["ruff==0.17.*", "mypy==2.5.*", "import-linter"]
CHECKS = ["pytest>=7", "pytest-cov", "pytest-xdist", "hypothesis", "psutil", *LINTERS]
TEST = [*RL, *ULOG, *PARQUET, *DASK, *CHECKS]
# Pinned, since each release generates different mutants.
MUTANTS = [*TRAIN, *CHECKS, "mutmut==3.10.*"]

setup(
    name="ood_monitor",
    version="0.1.0",
    description="A runtime safety monitor for ROS 2 robots",
    license="Apache-2.0",
    # rclpy is built for its distribution's Python: 3.10 on Humble, 3.12 on Jazzy and Kilted.
    python_requires=">=3.10",
    packages=[
        *find_packages(include=["ood_monitor", "ood_monitor.*"]),
        "ood_monitor_sim",
        *(f"ood_monitor_sim.{name}" for name in find_packages("sim")),
    ],
    package_dir={"ood_monitor_sim": "sim"},
    package_data={"": ["py.typed", "*.urdf", "*.yaml", "*.html", "*.css"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/ood_monitor"]),
        ("share/ood_monitor", ["package.xml"]),
        ("lib/ood_monitor", [*glob("scripts/*"), "ood_monitor/ros/restart_policy.py"]),
        ("share/ood_monitor/launch", glob("launch/*.launch.py")),
        ("share/ood_monitor/config", glob("config/*.yaml")),
    ],
    install_requires=[
        "numpy>=1.26",
        "numba>=0.59",
        # numba imports it if it is there, and crashes on the older ones that distributions have.
        "coverage>=7.6.1",
        "rosbags>=0.11",
        "ruamel.yaml>=0.18",
        "pydantic>=2.5",
        "lz4",
        "backports.zstd; python_version < '3.14'",
        "joblib>=1.4",
        "tqdm>=4.60",
    ],
    extras_require={
        "train": [*TRAIN, *REPORT],
        "report": REPORT,
        "system": SYSTEM,
        "ros": ROS,
        "ros-test": ["ros-jazzy-test-msgs==2.0.3"],
        "sim": SIM,
        "demo": [*SIM, *ROS],
        "rl": RL,
        "ulog": ULOG,
        "parquet": PARQUET,
        "dask": DASK,
        "mutants": MUTANTS,
        "test": TEST,
    },
    entry_points={
        "console_scripts": [
            "ood-monitor = ood_monitor.cli:main",
            "ood_gate_node = ood_monitor.ros.gate_node:main",
            "ood_monitor_node = ood_monitor.ros.monitor_node:main",
            "ood_simulator_node = ood_monitor_sim.node:main",
        ]
    },
)
