"""Resolves message definitions from the bag, the profile, ROS's standard types or .msg files."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ood_monitor.profile.channels import expand_type_name
from ood_monitor.recordings.bags.records import Stream

# Maps a type name to its fields, as (field name, rosbags descriptor) pairs.
FieldsByType = dict[str, list[tuple[str, Any]]]
SECTION_SEPARATOR = "=" * 80 + "\n"
# The IDL parser does not support includes. The included types are in the other sections.
_INCLUDE_PATTERN = re.compile(r"^\s*#\s*include\b.*$", re.MULTILINE)


class UndecodableError(Exception):
    """A topic's messages cannot be decoded. The exception's message gives the reason."""


@dataclass(frozen=True)
class Definitions:
    """The sources of message definitions outside the bag.

    `profile_definitions` maps type names to definition text. `msg_directories` are searched
    recursively for .msg files.
    """

    profile_definitions: Mapping[str | None, str | None] = field(default_factory=dict)
    msg_directories: Sequence[Path] = ()

    def resolve_types(self, stream: Stream) -> tuple[FieldsByType, str]:
        """Return the fields of the stream's type and its nested types, and a definition text.

        The text is empty unless the definition had to be assembled from .msg files. Raises
        `UndecodableError` if a type has no definition.
        """
        if stream.encoding not in ("cdr", "ros1"):
            raise UndecodableError(f"its messages are {stream.encoding!r}, not ROS's own encoding")
        name = expand_type_name(stream.type)
        text = (
            stream.definition if stream.definition.strip() else self.profile_definitions.get(name)
        )
        types = dict(_parse_definition(text, name)) if text else {}
        sections: list[str] = []
        while undefined_type := _find_undefined_type(name, types):
            standard_fields = _load_standard_types().get(undefined_type)
            if standard_fields is not None:
                types[undefined_type] = standard_fields
                continue
            file = next(self._find_msg_files(undefined_type), None)
            if file is None:
                raise UndecodableError(
                    f"no definition of {undefined_type}: source a workspace that has "
                    f"{undefined_type.partition('/')[0]}, or give init --msgs FOLDER"
                )
            body = file.read_text(encoding="utf-8-sig", errors="replace")
            types |= _parse_definition(body, undefined_type)
            lines = [line.partition("#")[0].strip() for line in body.splitlines()]
            heading = (
                [f"{SECTION_SEPARATOR}MSG: {undefined_type.replace('/msg/', '/')}"]
                if sections
                else []
            )
            sections.append("\n".join([*heading, *filter(None, lines), ""]))
        return types, "" if text else "".join(sections)

    def _find_msg_files(self, name: str) -> Iterator[Path]:
        """Yield the .msg files that may define the type `name`, best match first."""
        package, file = name.partition("/")[0], f"{name.rpartition('/')[2]}.msg"
        for directory in self.msg_directories:
            matching_paths = [
                path for path in sorted(directory.rglob("*.msg")) if path.name == file
            ]
            yield from sorted(matching_paths, key=lambda path: package not in path.parts)
        for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
            if (installed_path := Path(prefix, "share", package, "msg", file)).is_file():
                yield installed_path


@lru_cache(maxsize=256)
def _parse_definition(text: str, name: str) -> FieldsByType:
    """Return the types defined by `text`, the .msg or IDL definition of the type `name`."""
    from rosbags.typesys import get_types_from_idl, get_types_from_msg

    try:
        if text.startswith(f"{SECTION_SEPARATOR}IDL: "):
            sources = [section.partition("\n")[2] for section in text.split(SECTION_SEPARATOR)[1:]]
            parsed = [get_types_from_idl(_INCLUDE_PATTERN.sub("", source)) for source in sources]
        elif text.lstrip().startswith(("module ", "#include", "//")):
            parsed = [get_types_from_idl(_INCLUDE_PATTERN.sub("", text))]
        else:
            parsed = [get_types_from_msg(text, name)]
    except Exception as error:  # rosbags raises many exception types on invalid text
        raise UndecodableError(f"the definition of {name} can't be parsed") from error
    return {name: fields for types in parsed for name, (_, fields) in types.items()}


@cache
def _load_standard_types() -> FieldsByType:
    """Return the standard types of ROS 2 Humble. Later releases embed definitions in the bag."""
    from rosbags.typesys import Stores, get_typestore

    types = get_typestore(Stores.ROS2_HUMBLE).fielddefs
    return {name: fields for name, (_, fields) in types.items()}


def _find_undefined_type(name: str, types: FieldsByType) -> str | None:
    """Return the first type, `name` or one nested in it, that is not in `types`, or None."""
    required_types = [name]
    for required_type in required_types:
        if required_type not in types:
            return required_type
        for _, (_, detail) in types[required_type]:
            if isinstance(detail, tuple) and isinstance(detail[0], tuple):  # an array's elements
                detail = detail[0][1]
            if isinstance(detail, str) and detail not in required_types:
                required_types.append(detail)
    return None
