"""Merging of class names that differ only in case, Unicode form or whitespace."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from surgsynth.core.types import Boxes, Frame
from surgsynth.errors import format_items
from surgsynth.utils.sequences import ensure_list


def normalize_class_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", clean_class_name(name)).casefold().split())


def split_class_names(names: Sequence[str] | str) -> list[str]:
    """Parse a list or a comma-separated string."""
    return list(filter(None, map(str.strip, ",".join(ensure_list(names)).split(","))))


def unify_classes(
    frames: Sequence[Frame], declared_classes: Sequence[str]
) -> tuple[list[Frame], tuple[str, ...], list[str]]:
    """Return the frames with one spelling per class, the classes in order, and warnings.

    The declared spelling is preferred, then the most frequent one.
    """
    views = [view for frame in frames for view in frame.views]
    counts = Counter(box.name for view in views for box in view.boxes or ())
    ignored_names = sorted({box.name for view in views for box in view.ignored_boxes})
    names_by_frequency = sorted(counts, key=lambda name: (-counts[name], name))
    canonical_names: dict[str, str] = {}
    spellings = {
        name: canonical_names.setdefault(normalize_class_name(name), clean_class_name(name))
        for name in [*declared_classes, *names_by_frequency, *ignored_names]
    }
    ordered_names = [spellings[name] for name in declared_classes]
    ordered_names += sorted(spellings[name] for name in counts)
    classes = tuple(dict.fromkeys(ordered_names))
    renames = [f"{old!r} as {new!r}" for old, new in spellings.items() if old != new]
    if not renames:
        return list(frames), classes, []

    def rename_boxes(boxes: Boxes) -> Boxes:
        return tuple(box._replace(name=spellings[box.name]) for box in boxes)

    def rename_frame(frame: Frame) -> Frame:
        return replace(
            frame,
            boxes=frame.boxes and rename_boxes(frame.boxes),
            ignored_boxes=rename_boxes(frame.ignored_boxes),
            right=frame.right and rename_frame(frame.right),
        )

    return list(map(rename_frame, frames)), classes, [f"Class names read: {format_items(renames)}."]


def clean_class_name(name: str) -> str:
    """Replace each whitespace character with a space. A line break would corrupt classes.txt."""
    return re.sub(r"[\s\0]", " ", name).strip()


def check_class_coverage(frames: Sequence[Frame]) -> list[str]:
    """Return a warning that names the classes with held-out boxes but no training box."""
    train_names: set[str] = set()
    held_out_names: set[str] = set()
    for frame in frames:
        names = train_names if frame.split == "train" else held_out_names
        names.update(box.name for view in frame.views for box in view.boxes or ())
    missing = sorted(held_out_names - train_names)
    if train_names and missing:
        return [f"These classes have held-out boxes but no training box: {format_items(missing)}."]
    return []
