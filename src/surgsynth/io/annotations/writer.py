"""Writers for a dataset's label files, class list and `data.yaml`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from surgsynth.core.types import SPLITS, Frame
from surgsynth.errors import ParameterError, format_items
from surgsynth.io.annotations.coco import format_coco
from surgsynth.io.annotations.data_yaml import TRAINER_LISTS
from surgsynth.io.annotations.voc import format_voc
from surgsynth.io.annotations.yolo import format_yolo

LABEL_FORMATS = ("yolo", "voc", "coco")
HOLDOUT_DIVISOR = 10
_HOLDOUT_COMMENT = """\
# This dataset has no validation split, and other trainers require one, so `val` is the last tenth
# of the training frames. They resemble the rest: for a valid score, set `val` to other real frames.
"""


def parse_label_formats(names: Iterable[str] | str, parameter: str) -> list[str]:
    """Parse a list or comma-separated string. `parameter` is its name in error messages."""
    text = names if isinstance(names, str) else ",".join(names)
    formats = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if unknown := [name for name in formats if name not in LABEL_FORMATS]:
        raise ParameterError(f"`{parameter}` takes yolo, voc, coco, not {format_items(unknown)}.")
    return formats


def write_labels(
    label_format: str,
    output_directory: Path,
    image_directory: Path,
    frames: Sequence[Frame],
    classes: Sequence[str],
) -> None:
    """Mirror the frames' paths below `image_directory`. Unlabelled frames get no label."""
    all_frames = {frame.path.relative_to(image_directory): frame for frame in frames}
    labelled_frames = {path: frame for path, frame in all_frames.items() if frame.boxes is not None}
    if label_format == "coco":
        # If no frame is labelled, the file lists the images to label.
        items = (labelled_frames or all_frames).items()
        for split in SPLITS:
            split_frames = {path.as_posix(): frame for path, frame in items if frame.split == split}
            if split_frames:
                text = format_coco(split_frames, classes)
                _write_text(output_directory / f"instances_{split}.json", text)
    elif label_format == "voc":
        for path, frame in labelled_frames.items():
            _write_text(output_directory / path.with_suffix(".xml"), format_voc(frame))
    else:
        for path, frame in labelled_frames.items():
            text = format_yolo(frame.boxes or (), classes, frame.model_labelled)
            _write_text(output_directory / path.with_suffix(".txt"), text)
        # LabelImg reads the class list from the directory of the label file.
        for directory in {path.parent for path in labelled_frames}:
            _write_lines(output_directory / directory / "classes.txt", classes)


def write_ultralytics(root: Path, frames: Sequence[Frame], classes: Sequence[str]) -> None:
    """Write `labels/`, `classes.txt` and `data.yaml` for the frames below `root/images`."""
    write_labels("yolo", root / "labels", root / "images", frames, classes)
    # Other trainers read a frame without labels as empty, so only labelled frames are listed.
    labelled_frames = [frame for frame in frames if frame.boxes is not None]
    left_frames = (frame for frame in frames if frame.path.parent.name != "right")
    paths = defaultdict(list)
    for frame in labelled_frames or left_frames:
        paths[frame.split].append(frame.path.relative_to(root))
    entries: dict[str, object] = {"train": "images/train", "val": None}  # Both keys are required.
    for split in filter(paths.get, SPLITS):
        directories = sorted({path.parent.as_posix() for path in paths[split]})
        entries[split] = directories if len(directories) > 1 else directories[0]
    if not paths["train"]:
        (root / "images/train").mkdir(parents=True, exist_ok=True)
    comment = ""
    if not paths["val"] and len(paths["train"]) > 1:
        lines = [f"./{path.as_posix()}" for path in paths["train"]]
        val_count = max(1, len(lines) // HOLDOUT_DIVISOR)
        _write_lines(root / TRAINER_LISTS["train"], lines[:-val_count])
        _write_lines(root / TRAINER_LISTS["val"], lines[-val_count:])
        entries |= TRAINER_LISTS
        comment = _HOLDOUT_COMMENT
    entries["names"] = list(classes)
    text = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True)
    _write_text(root / "data.yaml", comment + text)
    _write_lines(root / "classes.txt", classes)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    _write_text(path, "".join(f"{line}\n" for line in lines))


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
