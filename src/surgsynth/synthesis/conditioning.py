"""Assigning classes to frames, for class conditioning."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from surgsynth.core.types import Frame
from surgsynth.errors import DataError, format_items

MAX_CLASSES = 1000


def assign_classes(frames: Sequence[Frame], held_out: Sequence[Frame]) -> tuple[list[Frame], str]:
    """Return the training frames with `category` set, and the source of their classes."""
    names = {frame.category for frame in frames} - {None}
    held_out_names = {frame.category for frame in held_out} - {None}
    # Subdirectories that occur in no other split are recordings or patients, not classes.
    are_cases = bool(held_out_names) and names.isdisjoint(held_out_names)
    labelled_frames = [frame for frame in frames if frame.boxes is not None]
    has_box_classes = len({bool(frame.boxes) for frame in labelled_frames}) == 2

    if len(names) > 1 and not (are_cases and has_box_classes):
        if len(names) > MAX_CLASSES:
            raise DataError(f"The data has {len(names)} classes. The limit is {MAX_CLASSES}.")
        if unassigned := [frame.path for frame in frames if frame.category is None]:
            raise DataError(
                "These frames are not in a class subdirectory: "
                f"{format_items(unassigned, max_count=3)}. Move each into one."
            )
        return list(frames), "subdirectories"
    if has_box_classes:
        return [
            replace(frame, category="with-tools" if frame.boxes else "without-tools")
            for frame in labelled_frames
        ], "boxes"
    raise DataError(
        "`condition='class'` needs at least two classes: one subdirectory per class, or labelled "
        "frames both with and without boxes."
    )


def count_classes(frames: Sequence[Frame]) -> dict[str, int]:
    return dict(sorted(Counter(frame.category for frame in frames if frame.category).items()))
