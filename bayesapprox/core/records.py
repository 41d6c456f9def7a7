"""A file of records by key, which only grows, so that a kill can damage nothing but its last record."""

import contextlib
import struct
import zlib
from pathlib import Path

#: Before each record's contents: its key, which is a SHA-256 digest, and the length and the CRC-32 of the contents.
_HEADER = struct.Struct("<32sQI")


class RecordFile:
    """Only the records' places are held in memory. Of two records with one key, the later counts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        #: The bytes that hold whole records.
        self.size = 0
        self._places: dict[bytes, tuple[int, int, int]] = {}
        with contextlib.suppress(OSError), path.open("rb") as file:
            end = path.stat().st_size
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                key, length, checksum = _HEADER.unpack(header)
                if file.tell() + length > end:
                    break
                self._register(key, length, checksum)
                file.seek(self.size)

    def __len__(self) -> int:
        return len(self._places)

    def _register(self, key: bytes, length: int, checksum: int) -> None:
        start = self.size + _HEADER.size
        self._places[key] = start, length, checksum
        self.size = start + length

    def get(self, key: bytes) -> bytes | None:
        """None if the record is missing or damaged."""
        if key not in self._places:
            return None
        start, length, checksum = self._places[key]
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            file.seek(start)
            contents = file.read(length)
            if zlib.crc32(contents) == checksum:
                return contents
        return None

    def append(self, key: bytes, contents: bytes) -> None:
        """Add a record, in place of any that a kill cut short."""
        checksum = zlib.crc32(contents)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(self.size)
            file.write(_HEADER.pack(key, len(contents), checksum))
            file.write(contents)
        self._register(key, len(contents), checksum)

    def clear(self) -> None:
        self._places.clear()
        self.size = 0
        self.path.unlink(missing_ok=True)
