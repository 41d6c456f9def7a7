"""Writing files whole or not at all, and never over the user's own."""

import hashlib
import json
import math
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from bayesapprox.core.wording import option
from bayesapprox.tables.names import listing

PathLike = str | os.PathLike[str]

#: In an output folder: for each command, the SHA-256 of every file that it wrote there.
LEDGER = ".bayesapprox.json"

_TEMPORARY = re.compile(r"\.bayesapprox-[0-9a-f]{12}\.tmp")
_ABANDONED_AFTER = 24 * 3600  # seconds
_LOCK_ATTEMPTS = 50
_LOCK_PAUSE = 0.01  # seconds


def write(path: PathLike, contents: bytes) -> None:
    """Replace the file in one step, so that a kill or a full disk leaves the earlier one whole."""
    with _staged({Path(path): contents}) as staged:
        _replace(Path(path), staged[Path(path)])


def write_new(path: Path, contents: bytes) -> None:
    """`write`, unless something else is there already."""
    if os.path.lexists(path) and _digest_of(path) != _digest(contents):
        raise ValueError(f"{str(path)!r} exists, and --out does not overwrite it. Remove it, or choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, contents)


def check_folder(path: Path, argument: str) -> None:
    nearest = next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"{option(argument)} must be a folder that can be written to, but {str(nearest)!r} is not.")


@contextmanager
def _staged(files: Mapping[Path, bytes]) -> Iterator[dict[Path, Path]]:
    """Each file's contents on disk beside it, under a temporary name."""
    staged: dict[Path, Path] = {}
    with ExitStack() as locks:
        for folder in {path.parent for path in files}:
            locks.enter_context(_writing_in(folder))
        try:
            for path, contents in files.items():
                temporary = path.with_name(f".bayesapprox-{secrets.token_hex(6)}.tmp")
                try:
                    with temporary.open("xb") as file:
                        staged[path] = temporary
                        file.write(contents)
                        file.flush()
                        os.fsync(file.fileno())
                except OSError as error:
                    raise OSError(error.errno, error.strerror, str(path)) from None
            yield staged
        finally:
            for temporary in staged.values():
                temporary.unlink(missing_ok=True)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """Remove the temporary files that killed saves left in the folder, and keep other saves from removing ours.

    Every save holds a shared lock on its folder, which the system releases if the process dies. So whoever can lock the
    folder exclusively knows that its temporary files are abandoned. Where there are no such locks, only old ones are.
    """
    _remove_temporaries(folder, older_than=_ABANDONED_AFTER)
    with ExitStack() as held:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_temporaries(folder, older_than=-math.inf)
            # Another save holds the exclusive lock only for a moment, but another program might never let go.
            for _ in range(_LOCK_ATTEMPTS):
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    break
                time.sleep(_LOCK_PAUSE)
        yield


def _remove_temporaries(folder: Path, older_than: float) -> None:
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
            with suppress(OSError):
                if time.time() - (folder / name).lstat().st_mtime > older_than:
                    (folder / name).unlink()


def _replace(path: Path, temporary: Path | None) -> None:
    """Put `temporary` in the file's place, or with None remove the file."""
    try:
        os.replace(temporary, path) if temporary else path.unlink(missing_ok=True)
    except PermissionError as error:
        advice = "If it is open in another program, such as Excel, close it and try again"
        raise PermissionError(error.errno, f"{error.strerror}. {advice}", str(path)) from None


def _swap(changes: Mapping[Path, Path | None]) -> None:
    """Make every change, or undo those made: Windows refuses to replace a file that another program holds open."""
    with ExitStack() as undo:
        for path, temporary in changes.items():
            restore = partial(write, path, path.read_bytes()) if path.exists() else partial(_replace, path, None)
            _replace(path, temporary)
            undo.callback(restore)
        undo.pop_all()


class Folder:
    """Where one command's results go. A file is the product's only while it is exactly as the product wrote it."""

    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self.command = command

    def check(self, names: Iterable[str]) -> None:
        """Refuse if these files could not be written, or only over the user's own. Nothing is created."""
        check_folder(self.path, "out")
        ours = self._ours()
        if foreign := [name for name in names if os.path.lexists(self.path / name) and name not in ours]:
            raise ValueError(
                f"{str(self.path)!r} holds {listing(foreign)}, which bayesapprox did not write or which changed "
                "since. Move what you want to keep out of the way, or choose another --out."
            )

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace this command's earlier results. Either all of them are replaced, or none is."""
        self.check(files)
        self.path.mkdir(parents=True, exist_ok=True)
        old = self._ours()
        new = {name: _digest(contents) for name, contents in files.items()}
        with _staged({self.path / name: contents for name, contents in files.items()}) as staged:
            # Both generations are on record while they are swapped, so that a kill here does not orphan either.
            self._record([*old.items(), *new.items()])
            _swap(staged | {self.path / name: None for name in old.keys() - new.keys()})
        self._record(list(new.items()))

    def _ledger(self) -> dict[str, list[tuple[str, str]]]:
        path = self.path / LEDGER
        if not os.path.lexists(path):
            return {}
        try:
            written = json.loads(path.read_bytes())["written"]
            return {command: [(str(name), digest) for name, digest in pairs] for command, pairs in written.items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"{str(path)!r} is not a list of bayesapprox's results. Choose another --out.") from None

    def _ours(self) -> dict[str, str]:
        listed = self._ledger().get(self.command, [])
        return {
            name: digest
            for name, digest in listed
            if Path(name).name == name and _digest_of(self.path / name) == str(digest)
        }

    def _record(self, pairs: list[tuple[str, str]]) -> None:
        write(self.path / LEDGER, json.dumps({"written": self._ledger() | {self.command: pairs}}).encode())


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _digest_of(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
