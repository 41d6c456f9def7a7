"""The file: ArviZ's groups, and beside them one group that holds a JSON document and its numbers."""

import hashlib
import io
import json
import re
import struct
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesapprox.core.wording import either
from bayesapprox.numerics.arrays import Array
from bayesapprox.storage.schema import VERSION, migrated

_GROUP = "bayesapprox"
_WORKING_COPIES, _WORKING_BYTES = 3, 2**25


def pack(groups: dict[str, xr.Dataset], document: Any, numbers: Array) -> bytes:
    text = json.dumps({"written_by": installed_version("bayesapprox"), **document})
    attrs = {"format_version": VERSION, "document": text, "sha256": _checksum(text, numbers)}
    own = xr.Dataset({"numbers": ("position", numbers)}, attrs=attrs)
    tree = xr.DataTree.from_dict({**groups, _GROUP: own})
    # HDF5 crashes if memory runs out while it writes, so the MemoryError is brought on beforehand.
    np.empty(_WORKING_COPIES * (tree.nbytes + 4 * len(text)) + _WORKING_BYTES, np.uint8)
    return bytes(tree.to_netcdf(engine="h5netcdf"))


def unpack(path: Path) -> tuple[Any, Array]:
    """The document and its numbers, in the present version of the format."""
    name = repr(str(path))
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    foreign = f"Expected a fit or a comparison that bayesapprox saved, but {name} is"
    source = either("save()", "--out")
    damaged = f"{name} is damaged or incomplete. Copy it again, or fit again."
    if not contents.startswith(b"\x89HDF"):
        raise ValueError(f"{foreign} not a netCDF-4 file. Give one from {source}.")
    try:
        found = _read_group(contents)
    except MemoryError:
        raise
    except Exception as error:  # HDF5 reports damage through many kinds of exception
        raise ValueError(damaged) from error
    if found is None:
        raise ValueError(f"{foreign} another kind of netCDF file. Give one from {source}.")
    version, text, checksum, numbers = found
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, and this release reads up to {VERSION}. Upgrade bayesapprox."
        )
    if checksum != _checksum(text, numbers):
        raise ValueError(damaged)
    return migrated(json.loads(text), version), numbers


def _read_group(contents: bytes) -> tuple[int, str, str, Array] | None:
    import h5py

    _check_heaps(contents)
    with h5py.File(io.BytesIO(contents)) as file:
        if not isinstance(file.get(_GROUP, getlink=True), h5py.HardLink):
            return None
        group = file[_GROUP]
        version = int(np.asarray(group.attrs["format_version"]).item())
        if version > VERSION:
            return version, "", "", np.empty(0)
        if group["numbers"].nbytes > len(contents):
            raise ValueError("It claims more numbers than it could hold.")
        return version, str(group.attrs["document"]), str(group.attrs["sha256"]), group["numbers"][:]


def _check_heaps(contents: bytes) -> None:
    """HDF5 keeps text in heaps that have no checksum, and walks one for ever if an entry's size is zero."""
    for heap in re.finditer(rb"GCOL\x01\0\0\0", contents):
        (length,) = struct.unpack_from("<Q", contents, heap.end())
        place = heap.start() + 16
        end = heap.start() + length
        while place + 16 <= end:
            index, size = struct.unpack_from("<H6xQ", contents, place)
            # Entry 0 is the free space, whose size includes its header. The others are padded to 8 bytes.
            step = 16 + -(-size // 8) * 8 if index else size
            if not 0 < step <= end - place:
                raise ValueError("A heap is damaged.")
            place += step


def _checksum(text: str, numbers: Array) -> str:
    digest = hashlib.sha256(text.encode(errors="replace"))
    digest.update(np.ascontiguousarray(numbers, "<f8").data)
    return digest.hexdigest()
