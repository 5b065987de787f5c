"""Atomic file and directory output, which survives crashes and full disks and never overwrites."""

import errno
import filecmp
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from surgsynth.errors import Interrupted, OutputError, RenameError, format_items

PathLike = str | os.PathLike[str]

LOCK_FILE = ".surgsynth.lock"
"""It stays after the command ends, and marks the directory as an output."""
STAGING_DIRECTORY = ".surgsynth.partial"
COMMITTED_DIRECTORY = ".surgsynth.whole"
"""A finished staging directory, whose entries are being moved to their destination."""
KEEP_MARKER = ".surgsynth.keep"
"""In a staging directory that no later command may delete."""
RENAME_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
"""In seconds. On Windows, virus scanners and indexers briefly hold new files open."""
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"}


def is_system_file(name: str) -> bool:
    """Whether a file or directory is hidden, or was left by an operating system."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def is_output_directory(path: PathLike) -> bool:
    """Whether a surgsynth command wrote, or is writing, `path` as its output directory."""
    return os.path.lexists(Path(path, LOCK_FILE))


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` on success.

    If the rename fails, the file is kept under another name, which the `RenameError` gives.
    """
    with _stage_file(path) as temporary_path:
        yield temporary_path
    try:
        _rename_with_retries(temporary_path, path)
    except OSError as error:
        raise _build_rename_error(error, path, _recover_file(temporary_path, path)) from error


@contextmanager
def create_file(path: Path) -> Iterator[Path]:
    """Like `replace_file`, but raise if `path` exists or another command is writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    with _acquire_lock(lock, path):
        try:
            if path.exists():
                raise OutputError(f"{path} exists already. Choose another name.")
            with replace_file(path) as temporary_path:
                yield temporary_path
        finally:
            _discard_file(lock)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with all of `content`, or leave it as it was."""
    with replace_file(path) as temporary_path:
        temporary_path.write_bytes(content)


def try_write_atomically(path: Path, content: bytes) -> bool:
    """For content that a later write supersedes. Return False at once if `path` is locked."""
    with _stage_file(path) as temporary_path:
        temporary_path.write_bytes(content)
    try:
        temporary_path.replace(path)
    except OSError:
        _discard_file(temporary_path)
        return False
    return True


def require_empty(directory: Path) -> None:
    """Raise if `directory` holds anything but system files."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise OutputError(f"{directory} is a file. Choose a new or empty directory for `out`.")
    staging = directory / STAGING_DIRECTORY
    if (staging / KEEP_MARKER).exists() and _list_visible_names(staging):
        raise OutputError(
            f"{directory} is not empty: the output of an earlier command is kept in "
            f"{staging}. Move or delete it, or choose another `out`."
        )
    if names := _list_visible_names(directory):
        raise OutputError(
            f"{directory} is not empty: it holds {format_items(names, max_count=3)}. "
            "Choose a new or empty directory for `out`."
        )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it against other commands. Process exit releases the lock."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = _acquire_lock(directory / LOCK_FILE, directory)
    try:
        with lock:
            try:
                yield
            finally:
                if not _list_visible_names(directory):  # no output, so no marker
                    _discard_file(directory / LOCK_FILE)
    finally:
        if _list_visible_names(directory):
            with suppress(PermissionError):
                (directory / LOCK_FILE).touch()  # on Windows, filelock deletes it on release


def _acquire_lock(lock: Path, output: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise OutputError(
            f"Another surgsynth command is writing to {output}. "
            "Wait for it, or choose another `out`."
        ) from None


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden subdirectory to write to, and move its entries to `directory` on success."""
    if not (directory / COMMITTED_DIRECTORY).exists():
        require_empty(directory)
    with lock_directory(directory):
        _publish_entries(directory / COMMITTED_DIRECTORY)  # complete a killed command's move
        require_empty(directory)  # another command may have finished before the lock
        staging = directory / STAGING_DIRECTORY
        shutil.rmtree(staging, ignore_errors=True)  # left by a killed command
        staging.mkdir()
        is_kept = False
        try:
            yield staging
            _rename_output(staging, directory / COMMITTED_DIRECTORY, kept_path=staging)
        except RenameError:  # also from a nested write, whose message points into `staging`
            is_kept = True
            (staging / KEEP_MARKER).touch()
            raise
        except Interrupted as interrupt:  # its run is in `staging`, and cannot be resumed
            raise Interrupted("Stopped. Nothing was written.", interrupt.signal) from None
        finally:
            if not is_kept:
                shutil.rmtree(staging, ignore_errors=True)
        _publish_entries(directory / COMMITTED_DIRECTORY)


def _publish_entries(committed: Path) -> None:
    if committed.exists():
        # Directories first, so that a manifest never appears before its images.
        for entry in sorted(committed.iterdir(), key=Path.is_file):
            destination = committed.with_name(entry.name)
            if not (is_system_file(entry.name) and destination.exists()):
                _rename_output(entry, destination, kept_path=committed)
        shutil.rmtree(committed, ignore_errors=True)


def _rename_output(source: Path, destination: Path, kept_path: Path) -> None:
    """Rename without overwriting. `kept_path` is the hidden directory that holds the data."""
    try:
        if destination.exists():
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        _rename_with_retries(source, destination)
    except OSError as error:
        raise _build_rename_error(error, kept_path.parent, kept_path) from error


def _rename_with_retries(source: Path, destination: Path) -> None:
    for delay in RENAME_RETRY_DELAYS:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(delay)
    source.replace(destination)


def _build_rename_error(error: OSError, output: Path, kept_path: Path) -> RenameError:
    return RenameError(
        f"Cannot move the output to {output} ({error.strerror or error}). "
        f"It is kept in {kept_path}. "
        "Close any program that has either path open, then move it yourself."
    )


@contextmanager
def _stage_file(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling of `path`. It is synced on success and deleted on failure."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        with (
            suppress(PermissionError),
            temporary_path.open("r+b") as file,
        ):  # a scanner may have it open
            os.fsync(file.fileno())
    except BaseException as error:
        _discard_file(temporary_path)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def _recover_file(temporary_path: Path, path: Path) -> Path:
    """Move `temporary_path` to an unused name, since the next write would overwrite it."""
    names = (path.with_stem(f"{path.stem}.recovered-{index}") for index in count(1))
    recovered = next(name for name in names if not name.exists())
    try:
        shutil.move(
            temporary_path, recovered
        )  # copies if `temporary_path` itself is the locked file
    except OSError:
        if not (recovered.exists() and filecmp.cmp(temporary_path, recovered)):
            _discard_file(recovered)
            return temporary_path
    return recovered


def _discard_file(path: Path) -> None:
    with suppress(PermissionError):  # Windows cannot delete an open file
        path.unlink(missing_ok=True)


def _list_visible_names(directory: Path) -> list[str]:
    return sorted(entry.name for entry in directory.iterdir() if not is_system_file(entry.name))
