"""The model file: a zip of `model.json` and `.npy` arrays, followed by its SHA-256."""

import hashlib
import io
import json
import zipfile
from pathlib import Path

import numpy as np

from ood_monitor.errors import InputError
from ood_monitor.model.component import StoredComponent
from ood_monitor.model.migrations.format_1 import migrate_format_1
from ood_monitor.model.migrations.format_2 import migrate_format_2
from ood_monitor.model.model import Model
from ood_monitor.profile import Profile
from ood_monitor.utils.files import write_atomically

FORMAT_VERSION = 3
# Bounds the memory that opening a file can take, packed or unpacked.
MAX_MODEL_BYTES = 256 * 2**20
# The length of a SHA-256 in hexadecimal.
DIGEST_LENGTH = 64


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path` atomically. Raises InputError if it can't, or if it is too large."""
    components = model.to_stored()
    header = {
        "format": FORMAT_VERSION,
        "profile": model.profile.model_dump(mode="json", exclude_unset=True),
        "parts": {name: component.settings for name, component in components.items()},
        "provenance": model.provenance,
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", json.dumps(header, indent=1))
        for name, component in components.items():
            for key, array in component.arrays.items():
                with archive.open(f"{name}/{key}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)
        _check_size(path, _get_unpacked_size(archive))
        # A zip's comment comes last in the file, so it reserves the space for the digest.
        archive.comment = bytes(DIGEST_LENGTH)
    body = buffer.getvalue()[:-DIGEST_LENGTH]
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def load_model(path: Path | str) -> Model:
    """Return the validated model at `path`, migrated to the current format, or raise InputError."""
    path = Path(path)
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"can't read the model {path}: {error.strerror}") from error
    digest = hashlib.sha256(memoryview(content)[:-DIGEST_LENGTH]).hexdigest()
    if content[-DIGEST_LENGTH:] != digest.encode():
        raise InputError(f"{path} is damaged or is not a model: its checksum doesn't match")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(path, _get_unpacked_size(archive))
            return _read_archive(archive, path, digest)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, MemoryError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged: {cause}") from error


def _read_archive(archive: zipfile.ZipFile, path: Path, digest: str) -> Model:
    """Return the model in `archive`, migrated to the current format and labeled with `digest`.

    Raises InputError for an unknown format. The caller must have verified the checksum.
    """
    header = json.loads(archive.read("model.json"))
    if header["format"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has model format {header['format']}, and this version reads "
            f"{FORMAT_VERSION}: upgrade ood_monitor"
        )
    components = {name: StoredComponent(settings) for name, settings in header["parts"].items()}
    for member in archive.namelist():
        if member.endswith(".npy"):
            name, key = member.removesuffix(".npy").split("/", 1)
            with archive.open(member) as file:
                components[name].arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
    profile = Profile.model_validate(header["profile"])
    if header["format"] == 1:
        components = migrate_format_1(profile, components)
    model = Model.from_stored(profile, components, header["provenance"], digest)
    return migrate_format_2(model) if header["format"] == 2 else model


def _get_unpacked_size(archive: zipfile.ZipFile) -> int:
    """Return the total size of the archive's members, in bytes."""
    return sum(member.file_size for member in archive.infolist())


def _check_size(path: Path, byte_count: int) -> None:
    """Raise InputError, naming `path`, if `byte_count` exceeds MAX_MODEL_BYTES."""
    if byte_count > MAX_MODEL_BYTES:
        raise InputError(
            f"{path} holds {byte_count >> 20} MiB; a model's limit is {MAX_MODEL_BYTES >> 20}"
        )
