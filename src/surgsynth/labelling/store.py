"""The labels of a dataset. Each change is in its label file before the call returns."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from surgsynth.core.types import Boxes, Dataset, Frame
from surgsynth.data.dataset import open_dataset, resolve_path
from surgsynth.data.discovery import find_prepared_root
from surgsynth.errors import DataError, OutputError, ParameterError, format_items
from surgsynth.io.annotations.class_names import clean_class_name, normalize_class_name
from surgsynth.io.annotations.voc import format_voc
from surgsynth.io.annotations.yolo import DECLARED_EMPTY, format_yolo
from surgsynth.labelling import declarations
from surgsynth.labelling.declarations import FileContents, merge_class_names
from surgsynth.labelling.layout import DatasetFiles, assign_label_files, list_views
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import PathLike, write_atomically
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

STATE_DIRECTORY = ".surgsynth.labelling"
MAX_CLASS_NAME_LENGTH = 64

Status = Literal["pending", "draft", "skipped", "confirmed"]
"""A pending frame is unlabelled or model-labelled. A draft has edits that are not confirmed."""


class ConflictError(OutputError):
    """The frame changed after the caller read it."""


class FrameState(NamedTuple):
    frame: Frame
    status: Status
    version: str
    """Changes with the label file and the status. `save_frame` requires it."""
    read_only_reason: str | None


class Progress(Document):
    """The statuses that label files cannot hold, by image path relative to the dataset."""

    format: str = "surgsynth-labelling"
    version: int = 1
    frames: dict[str, Literal["draft", "skipped"]] = {}


@contextmanager
def open_store(path: PathLike) -> Iterator["LabelStore"]:
    """Open the dataset at `path`, and lock it against a second `label` command."""
    dataset = open_dataset(path)
    if dataset[0].time is not None:
        raise DataError(f"{path} is video. Extract its frames first: surgsynth prepare {path}")
    if (root := find_prepared_root(dataset.root)) not in (None, dataset.root):
        raise ParameterError(f"{path} is a part of the dataset {root}. Pass that as `dataset`.")
    (dataset.root / STATE_DIRECTORY).mkdir(exist_ok=True)
    try:
        lock = FileLock(dataset.root / STATE_DIRECTORY / "lock").acquire(blocking=False)
    except Timeout:
        raise OutputError(
            f"Another label command has {dataset.root} open. Use its link, or stop it."
        ) from None
    with lock:
        yield LabelStore(resolve_path(path), dataset)


class LabelStore:
    """Thread-safe. Each view of a stereo pair is a frame, and an index identifies a frame."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self.root = dataset.root
        self.notes = [note for note in dataset.notes if note != dataset.label_error]
        self.frames = list_views(dataset)
        self._path = path
        self._lock = threading.RLock()
        self._progress_path = self.root / STATE_DIRECTORY / "progress.json"
        self._progress = Progress()
        if self._progress_path.exists():
            self._progress = Progress.parse(self._progress_path.read_bytes(), self._progress_path)
        self.names = [
            Path(os.path.relpath(item.path, self.root)).as_posix() for item in self.frames
        ]
        self.classes: list[str] = []
        self._yolo_names: dict[Path, list[str]] = {}
        self._contents: dict[int, bytes | None] = {}
        self._pending_states: dict[int, tuple[Frame, bytes | None]] = {}
        """What "pending" restores for each frame: no labels, or a model's."""
        self._foreign_paths: set[Path] = set()
        """The files whose current content this command did not write."""
        self._load_labels(dataset)

    def get_statuses(self) -> list[Status]:
        with self._lock:
            return [self._get_status(index) for index in range(len(self.frames))]

    def list_editable(self) -> list[bool]:
        return [not label_file.read_only_reason for label_file in self._label_files]

    def get_confirmed_frames(self) -> dict[int, Frame]:
        with self._lock:
            statuses = enumerate(self.get_statuses())
            return {
                index: self.frames[index] for index, status in statuses if status == "confirmed"
            }

    def read_frame(self, index: int) -> FrameState:
        """Return the frame as it is on disk, even if another program has edited its file."""
        with self._lock:
            if _read_if_exists(self._label_files[index].path) != self._contents[index]:
                self._load_labels(self._reopen_dataset())
                self.add_classes(())
            label_file = self._label_files[index]
            status = self._get_status(index)
            # With the path in it, a page of another dataset cannot save into this one.
            identity = repr((self.frames[index].path, self._contents[index], status)).encode()
            version = hashlib.sha256(identity).hexdigest()[:16]
            return FrameState(self.frames[index], status, version, label_file.read_only_reason)

    def save_frame(self, index: int, version: str, status: Status, boxes: Boxes = ()) -> FrameState:
        """Store `boxes`. The statuses "pending" and "skipped" restore the unlabelled state.

        Raises `ConflictError` unless `version` is current, or the call repeats the last one.
        """
        with self._lock:
            state = self.read_frame(index)
            if state.read_only_reason:
                raise ParameterError(f"This frame is read-only. {state.read_only_reason}")
            if unknown := {box.name for box in boxes}.difference(self.classes):
                raise ParameterError(f"The dataset has no class {format_items(sorted(unknown))}.")
            content: bytes | None
            if status in ("draft", "confirmed"):
                frame = replace(state.frame, boxes=boxes, model_labelled=False)
                content = self._format_frame(index, frame).encode()
            else:
                frame, content = self._pending_states.get(index, (state.frame, None))
            if version != state.version and (content, status) != (
                self._contents[index],
                state.status,
            ):
                raise ConflictError("This frame was changed in another tab or program.")
            if status != "confirmed" and index not in self._pending_states:
                raise ParameterError("This frame was labelled earlier, and stays labelled.")

            # In this order, a crash cannot leave unconfirmed boxes that count as confirmed.
            if status != "confirmed":
                self._save_progress(index, "draft")
            self._replace_file(self._label_files[index].path, content)
            self.frames[index] = frame
            self._contents[index] = content
            self._save_progress(index, status)
            return self.read_frame(index)

    def add_classes(self, names: Iterable[str]) -> None:
        """Append `names` to the classes, and declare what the dataset needs to store new labels."""
        names = list(filter(None, map(clean_class_name, names)))
        for name in names:
            if len(name) > MAX_CLASS_NAME_LENGTH or not name.isprintable():
                raise ParameterError(
                    f"A name in `classes` must have at most {MAX_CLASS_NAME_LENGTH} printable "
                    f"characters, not {name[: 2 * MAX_CLASS_NAME_LENGTH]!r}."
                )
        with self._lock:
            classes = merge_class_names(self.classes, names)
            directories = dict.fromkeys(
                item.path.parent
                for item in self._label_files
                if item.is_yolo and not item.read_only_reason
            )
            files = DatasetFiles(self._path)
            for directory in directories:
                old_names = declarations.get_yolo_names(files, directory, self._list_used_names())
                merged_names = merge_class_names(old_names, classes)
                if new_names := [name for name in merged_names if name not in old_names]:
                    edits = declarations.extend_class_lists(files, directory, old_names, new_names)
                    self._apply_declarations(edits)
                    files = DatasetFiles(self._path)
                self._yolo_names[directory] = [*old_names, *new_names]
            self.classes = classes
            has_unlabelled = any(frame.boxes is None for frame in self.frames)
            if has_unlabelled and (edits := declarations.declare_partly_labelled(files)):
                self._apply_declarations(self._format_implicitly_empty() | edits)

    def _load_labels(self, dataset: Dataset) -> None:
        self.frames = list_views(dataset)
        files = DatasetFiles(self._path)
        self._label_files = assign_label_files(files, self.frames)
        directories = dict.fromkeys(item.path.parent for item in self._label_files)
        declared_names = declarations.list_declared_classes(files, directories)
        self.classes = merge_class_names(self.classes, declared_names, self._list_used_names())
        for index, (frame, label_file) in enumerate(
            zip(self.frames, self._label_files, strict=True)
        ):
            content = _read_if_exists(label_file.path)
            if index in self._contents and content == self._contents[index]:
                continue
            self._contents[index] = content
            self._foreign_paths.add(label_file.path)
            match self._get_status(index):
                case "confirmed":
                    self._pending_states.pop(index, None)
                case "draft":
                    self._pending_states[index] = replace(frame, boxes=None), None
                case _:
                    self._pending_states[index] = frame, content

    def _reopen_dataset(self) -> Dataset:
        dataset = open_dataset(self._path)
        if [view.path for view in list_views(dataset)] != [frame.path for frame in self.frames]:
            raise DataError(f"The images of {self.root} changed. Start the label command again.")
        return dataset

    def _get_status(self, index: int) -> Status:
        frame = self.frames[index]
        stored_status = self._progress.frames.get(self.names[index])
        if frame.boxes is None or frame.model_labelled:
            return "skipped" if stored_status == "skipped" else "pending"
        return "draft" if stored_status == "draft" else "confirmed"

    def _list_used_names(self) -> list[str]:
        return sorted({box.name for frame in self.frames for box in frame.boxes or ()})

    def _format_frame(self, index: int, frame: Frame) -> str:
        label_file = self._label_files[index]
        if not label_file.is_yolo:
            return format_voc(frame)
        if not frame.boxes and not frame.model_labelled and label_file.is_empty_ambiguous:
            return DECLARED_EMPTY
        names = list(map(normalize_class_name, self._yolo_names[label_file.path.parent]))
        boxes = [box._replace(name=normalize_class_name(box.name)) for box in frame.boxes or ()]
        return format_yolo(boxes, names)

    def _format_implicitly_empty(self) -> FileContents:
        return {
            item.path: self._format_frame(index, self.frames[index])
            for index, item in enumerate(self._label_files)
            if item.is_implicitly_empty and not item.read_only_reason
        }

    def _save_progress(self, index: int, status: Status) -> None:
        frames = dict(self._progress.frames)
        frames.pop(self.names[index], None)
        if status in ("draft", "skipped"):
            frames[self.names[index]] = status
        if frames != self._progress.frames:
            progress = Progress(frames=frames)
            write_atomically(self._progress_path, progress.encode())
            self._progress = progress

    def _apply_declarations(self, edits: Mapping[Path, str]) -> None:
        """Write `edits`, and revert them if any frame's labels or split would read differently."""
        expected = _describe_labels(list_views(self._reopen_dataset()))
        previous_contents = {path: _read_if_exists(path) for path in edits}
        self._foreign_paths.update(edits)
        try:
            for path, text in edits.items():
                self._replace_file(path, text.encode())
            dataset = self._reopen_dataset()
            if _describe_labels(list_views(dataset)) != expected:
                raise DataError(
                    f"Editing {format_items(edits, max_count=3)} would change existing labels. "
                    f"Label a copy: surgsynth prepare {self.root} --keep-all --out DIRECTORY"
                )
        except BaseException:
            for path, content in previous_contents.items():
                self._replace_file(path, content)
            raise
        logger.info("Updated %s.", format_items(edits, max_count=3))

    def _replace_file(self, path: Path, content: bytes | None) -> None:
        """Write or delete `path`. Keep a copy of the first version that this command replaces."""
        if path in self._foreign_paths:
            relative_path = os.path.relpath(path, self.root).replace(f"..{os.sep}", f"_{os.sep}")
            backup_path = self.root / STATE_DIRECTORY / "originals" / relative_path
            if path.exists() and not backup_path.exists():
                _write_file(backup_path, path.read_bytes())
        if content is None:
            path.unlink(missing_ok=True)
        else:
            _write_file(path, content)
        self._foreign_paths.discard(path)


def _describe_labels(frames: Sequence[Frame]) -> list[object]:
    return [(frame.split, frame.boxes, frame.model_labelled) for frame in frames]


def _read_if_exists(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
