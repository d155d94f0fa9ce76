"""A pytest plugin for `make mutants` that finds a mutant's first failing test sooner.

mutmut passes the ID of each test that calls the mutated function, often a thousand, and pytest
would collect them all before it ran one. This runs the same tests, but collects each file only
when it is reached, and starts with the tests that are most likely to fail.
"""

import os
import sys
from functools import cache
from itertools import groupby, zip_longest
from pathlib import Path
from types import FunctionType

import pytest
from _pytest.runner import collect_one_node

KILLER_DIRECTORY = Path("killers")


def get_mutated_function():
    """Return the qualified name of the mutated function, or "" if no mutant is active."""
    return os.environ.get("MUTANT_UNDER_TEST", "").rpartition("__mutmut_")[0]


def get_file(test_id):
    return test_id.partition("::")[0]


def read_killers(name):
    """Return the IDs of the tests that killed mutants of function or module `name`, last first."""
    path = KILLER_DIRECTORY / name
    return path.read_text().splitlines()[::-1] if path.exists() else []


def sort_tests(test_ids, function):
    """Return `test_ids`: earlier killers, then the module's own tests, then the others by file."""
    module = function.rpartition(".")[0]
    package, stem = module.split(".")[-2:]
    selected = set(test_ids)
    killers = [name for name in read_killers(function) + read_killers(module) if name in selected]
    ranks = {
        file: (Path(file).stem != f"test_{stem}", Path(file).parent.name != package, file)
        for file in set(map(get_file, test_ids))
    }
    return list(dict.fromkeys(killers + sorted(test_ids, key=lambda name: ranks[get_file(name)])))


@cache
def list_trampolines():
    """Return (owner, name, trampoline) for each method that mutmut has wrapped."""
    return [
        (owner, name, method)
        for module_name, module in list(sys.modules.items())
        if module_name.startswith("ood_monitor.")
        for owner in vars(module).values()
        if isinstance(owner, type) and owner.__module__ == module_name
        for name, method in vars(owner).items()
        if isinstance(method, FunctionType) and "mutmut" in Path(method.__code__.co_filename).parts
    ]


def remove_trampolines(function):
    """Unwrap the methods of all classes but that of `function`, as the wrappers slow each call."""
    for owner, name, method in list_trampolines():
        if owner.__name__ not in function:
            setattr(owner, name, method.__wrapped__)


class LazyRunner:
    """Replaces pytest's collection and test loop for one mutant."""

    def __init__(self, test_ids, function):
        self.test_ids = sort_tests(test_ids, function)
        self.function = function

    def pytest_collection(self, session):
        (self.root,) = session.perform_collect(["test"], genitems=False)
        session.testscollected = len(self.test_ids)
        return True

    def pytest_runtestloop(self, session):
        @cache
        def collect_children(node):
            return {child.name: child for child in collect_one_node(node).result}

        def find_item(test_id):
            file, _, name = test_id.partition("::")
            node = self.root
            for part in (*Path(file).parts[1:], name):
                node = collect_children(node)[part]
            return node

        for _, test_ids in groupby(self.test_ids, get_file):
            try:
                items = [find_item(test_id) for test_id in test_ids]
            except KeyError as error:
                # mutmut would count an internal error as a kill.
                pytest.exit(f"test not found: {error}", pytest.ExitCode.INTERRUPTED)
            for item, next_item in zip_longest(items, items[1:]):
                item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)
                if session.testsfailed:
                    self.record_killer(item.nodeid)
                    return True
        return True

    def record_killer(self, test_id):
        KILLER_DIRECTORY.mkdir(exist_ok=True)
        for name in (self.function, self.function.rpartition(".")[0]):
            with (KILLER_DIRECTORY / name).open("a") as file:
                print(test_id, file=file)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config, args):
    if function := get_mutated_function():
        test_ids = [argument for argument in args if "::" in argument]
        args[:] = [argument for argument in args if "::" not in argument]
        early_config.known_args_namespace.file_or_dir = []
        early_config.pluginmanager.register(LazyRunner(test_ids, function))
        remove_trampolines(function)


def pytest_sessionfinish():
    """Fill the cache in mutmut's own process, from which each mutant's is forked."""
    list_trampolines()
