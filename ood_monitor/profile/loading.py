"""Reads a profile's YAML. An error gives the line, the key and the nearest valid name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ood_monitor.errors import InputError
from ood_monitor.profile.channels import MAX_STATE_CHANNELS
from ood_monitor.profile.consistency import KeyPath, find_inconsistencies
from ood_monitor.profile.schema import Profile
from ood_monitor.profile.spelling import suggest_name

# Bounds the parsing time, for example when a recording is passed in place of a profile.
MAX_PROFILE_BYTES = 256 * 2**10
# Bounds the entries after alias expansion, since aliases can make a small file expand hugely.
MAX_ENTRY_COUNT = 50_000
_STRING_TAG = "tag:yaml.org,2002:str"
_MERGE_TAG = "tag:yaml.org,2002:merge"


def load_profile(path: Path | str) -> Profile:
    """Read and validate the profile file at `path`. Raises InputError if it is unusable."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_PROFILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read the profile {path}: {error.strerror}") from error
    if len(content) > MAX_PROFILE_BYTES:
        raise InputError(
            f"{path} is too large for a profile: "
            f"the limits are {MAX_PROFILE_BYTES >> 10} KiB and {MAX_STATE_CHANNELS} state channels"
        )
    return parse_profile(content, str(path))


def parse_profile(content: bytes | str, source_name: str) -> Profile:
    """Return the validated profile in the YAML `content`.

    Raises InputError for the first error, with a message that starts with `source_name`.
    """
    settings, line_numbers = _parse_yaml(content, source_name)
    try:
        profile = Profile.model_validate(_replace_null_sections(settings))
    except ValidationError as error:
        # A mistyped key is also reported as a missing one, so unknown keys take precedence.
        details = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        key_path, message = details["loc"], _describe_validation_error(details)
        # A cross-section error has no location, but its message starts with the dotted keys.
        dotted_keys = re.match(r"(\w+(?:\.\w+)+|\w+(?=:)):? ", message)
        if not key_path and dotted_keys:
            key_path, message = tuple(dotted_keys[1].split(".")), message[dotted_keys.end() :]
        raise _make_located_error(source_name, line_numbers, key_path, message) from None
    for key_path, message in find_inconsistencies(profile):
        raise _make_located_error(source_name, line_numbers, key_path, message)
    return profile


def _parse_yaml(
    content: bytes | str, source_name: str
) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    """Return the top-level mapping of the YAML `content`, and the line number of each key path.

    Raises InputError for invalid YAML, a duplicate key, or more than `MAX_ENTRY_COUNT` entries.
    """
    yaml = YAML(typ="safe", pure=True)
    line_numbers: dict[KeyPath, int] = {}
    try:
        root = yaml.compose(content)
        if not isinstance(root, MappingNode):
            raise InputError(
                f"{source_name} is not a profile: expected keys such as `rate` and `state`"
            )
        for key_path, line_number in _walk_entries(root, ()):
            if key_path in line_numbers:
                message = f"is already on line {line_numbers[key_path]}"
                line_numbers[key_path] = line_number
                raise _make_located_error(source_name, line_numbers, key_path, message)
            if len(line_numbers) > MAX_ENTRY_COUNT:
                raise InputError(f"{source_name} has more than {MAX_ENTRY_COUNT} entries")
            line_numbers[key_path] = line_number
        return yaml.constructor.construct_document(root), line_numbers
    except MarkedYAMLError as error:
        location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = " ".join(str(error.problem).replace("'\\t'", "(a tab: use spaces)").split())
        raise InputError(f"{source_name}{location}: not valid YAML: {message}") from None
    except (YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source_name} is not valid YAML: {str(error).splitlines()[0]}") from None


def _walk_entries(node: Node, key_path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
    """Yield the key path and line number of every entry below `node`.

    Also tags each key as a string, so that a column named 007 isn't parsed as a number.
    """
    if isinstance(node, MappingNode):
        for key, value in node.value:
            if key.tag != _MERGE_TAG:
                key.tag = _STRING_TAG
            yield (*key_path, str(key.value)), key.start_mark.line + 1
            yield from _walk_entries(value, (*key_path, str(key.value)))
    elif isinstance(node, SequenceNode):
        for index, value in enumerate(node.value):
            yield (*key_path, index), value.start_mark.line + 1
            yield from _walk_entries(value, (*key_path, index))


def _replace_null_sections(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with `{}` for each null section or channel, so that defaults apply."""

    def replace_nulls(mapping: dict[str, Any]) -> dict[str, Any]:
        """Return `mapping` with `{}` in place of each None value."""
        return {key: {} if value is None else value for key, value in mapping.items()}

    result = replace_nulls(settings)
    for section in ("state", "command"):
        if isinstance(channels := result.get(section), dict):
            result[section] = replace_nulls(channels)
    return result


def _make_located_error(
    source_name: str, line_numbers: dict[KeyPath, int], key_path: KeyPath, message: str
) -> InputError:
    """Return an InputError of the form `source, line N: key > key: message`."""
    existing_path: KeyPath = ()
    # pydantic's locations also name the members of unions, which aren't keys in the file.
    for key in key_path:
        if (*existing_path, key) in line_numbers:
            existing_path = (*existing_path, key)
    location = f", line {line_numbers[existing_path]}" if existing_path else ""
    keys = " > ".join(str(key) if str(key).isprintable() else repr(key) for key in existing_path)
    return InputError(f"{source_name}{location}: {keys}{': ' if keys else ''}{message}")


def _describe_validation_error(error: ErrorDetails) -> str:
    """Return a one-line message for a pydantic error, with a suggestion for a mistyped name."""
    error_type, key_path, context = error["type"], error["loc"], error.get("ctx", {})
    if error_type == "extra_forbidden":
        return f"unknown key{suggest_name(str(key_path[-1]), _list_valid_keys(key_path[:-1]))}"
    if error_type == "missing":
        return f"the key {key_path[-1]!r} is missing"
    if error_type == "too_long":
        return f"has too many entries; the limit is {context['max_length']}"
    if error_type == "too_short":
        return "is empty"
    if error_type == "value_error":
        return str(context["error"])
    actual = repr(error["input"])[:60]
    if error_type in ("dict_type", "model_type"):
        return f"should hold `key: value` pairs, not {actual}"
    choices = re.findall(r"'(\w+)'", context.get("expected", context.get("expected_tags", "")))
    expected = error["msg"].removeprefix("Input ").partition(", unable")[0]
    suggestion = suggest_name(str(context.get("tag", error["input"])), choices)
    return f"{expected}, not {actual}{suggestion}"


def _list_valid_keys(key_path: KeyPath) -> list[str]:
    """Return the keys that the schema allows in the mapping at `key_path`."""
    models: list[type[BaseModel]] = [Profile]
    for key in key_path:
        fields = [model.model_fields[str(key)] for model in models if key in model.model_fields]
        models = [model for field in fields for model in _find_models(field.annotation)] or models
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic model classes in a type annotation, including its type arguments."""
    if hasattr(annotation, "model_fields"):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)
