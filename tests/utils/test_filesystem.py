"""Output directories, and renames that fail as they do on Windows while a file is open."""

import errno
import os
from pathlib import Path

import pytest
from filelock import SoftFileLock

import surgsynth
from surgsynth import SurgsynthError
from surgsynth.utils import filesystem
from surgsynth.utils.filesystem import (
    COMMITTED_DIRECTORY,
    STAGING_DIRECTORY,
    is_output_directory,
    stage_directory,
    write_atomically,
)
from tests.helpers import read_tree, write_tree


def block_renames(monkeypatch, is_blocked):
    """Fail each rename for which `is_blocked(source, destination)` is true, with no delays."""
    replace = os.replace

    def replace_unless_blocked(source, destination):
        if is_blocked(Path(source), Path(destination)):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_blocked)
    monkeypatch.setattr(os, "rename", replace_unless_blocked)
    monkeypatch.setattr(filesystem, "RENAME_RETRY_DELAYS", (0, 0, 0))


def parse_kept_path(error):
    return Path(str(error).split("It is kept in ")[1].split(". Close")[0])


@pytest.mark.parametrize("lock_class", [filesystem.FileLock, SoftFileLock])
def test_only_directories_with_output_are_marked(tmp_path, monkeypatch, lock_class):
    """`SoftFileLock` deletes its file on release, as `FileLock` does on Windows."""
    monkeypatch.setattr(filesystem, "FileLock", lock_class)
    with stage_directory(tmp_path / "finished") as staging:
        assert is_output_directory(tmp_path / "finished")
        (staging / "result.txt").touch()
    with pytest.raises(ZeroDivisionError), stage_directory(tmp_path / "failed"):
        raise ZeroDivisionError
    assert is_output_directory(tmp_path / "finished")
    assert not is_output_directory(tmp_path / "failed")
    assert not is_output_directory(tmp_path)


def test_transient_rename_failures_are_retried(tmp_path, monkeypatch):
    attempts = []
    block_renames(monkeypatch, lambda source, _: attempts.append(source) or len(attempts) % 3)
    with stage_directory(tmp_path) as staging:
        write_atomically(staging / "result.txt", b"result")
    assert (tmp_path / "result.txt").read_bytes() == b"result"
    assert len(attempts) == 9


@pytest.mark.parametrize("is_source_locked", [False, True])
def test_file_is_kept_after_failed_rename_and_later_writes(tmp_path, monkeypatch, is_source_locked):
    path = write_tree(tmp_path, {"table.csv": "old"}) / "table.csv"
    kept_paths = []
    with monkeypatch.context() as patch:
        block_renames(patch, lambda _, destination: is_source_locked or destination == path)
        for content in (b"first", b"second"):
            with pytest.raises(SurgsynthError, match="Access is denied") as raised:
                write_atomically(path, content)
            kept_paths.append(parse_kept_path(raised.value))
    assert path.read_bytes() == b"old"
    write_atomically(path, b"third")
    assert [kept.read_bytes() for kept in kept_paths] == [b"first", b"second"]


@pytest.mark.parametrize("blocked_name", [STAGING_DIRECTORY, "images", ".manifest.json.partial"])
def test_directory_is_kept_after_failed_rename_and_later_command(
    tmp_path, monkeypatch, blocked_name
):
    source = write_tree(tmp_path / "source", {f"{index}.png": None for index in range(4)})
    output_directory = tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(SurgsynthError) as raised:
        block_renames(patch, lambda path, _: path.name == blocked_name)
        surgsynth.prepare(source, output_directory, keep_all=True)
    assert parse_kept_path(raised.value).exists()
    assert len(list(output_directory.rglob("*.png"))) >= 4

    kept_contents = set(read_tree(output_directory).values())
    with pytest.raises(SurgsynthError, match="is not empty"):
        surgsynth.prepare(source, output_directory, keep_all=True)
    assert set(read_tree(output_directory).values()) >= kept_contents


def test_name_collision_keeps_both_files(tmp_path):
    with (
        pytest.raises(SurgsynthError, match=COMMITTED_DIRECTORY),
        stage_directory(tmp_path) as staging,
    ):
        (staging / "result.txt").write_text("ours")
        (tmp_path / "result.txt").write_text("the user's")
    assert (tmp_path / COMMITTED_DIRECTORY / "result.txt").read_text() == "ours"
    assert (tmp_path / "result.txt").read_text() == "the user's"
