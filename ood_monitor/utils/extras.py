"""Reports a missing optional dependency with the command that installs it."""

from importlib.util import find_spec

from ood_monitor.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError, naming the pip extra `extra`, unless all of `modules` are installed."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise InputError(
            f"this needs {', '.join(missing)}: install the extra [{extra}] "
            f"(in a checkout: pip install '.[{extra}]')"
        )
