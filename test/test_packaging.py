import ast
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
ROS_NAMES = ("rcl", "rosidl", "launch", "ament")


def test_package_xml_declares_all_that_is_imported_from_ros():
    imported = set()
    for directory in ("ood_monitor", "sim", "launch"):
        for node in (
            n for f in (ROOT / directory).rglob("*.py") for n in ast.walk(ast.parse(f.read_text()))
        ):
            if isinstance(node, ast.ImportFrom | ast.Import):
                imported.add(
                    (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
                )
    from_ros = {n for n in imported if n.startswith(ROS_NAMES) or n.endswith(("_msgs", "_srvs"))}
    declared = {
        element.text for element in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")
    }
    assert "rclpy" in from_ros and from_ros <= declared
