"""Selection and validation of the frames that a detector is trained or evaluated on."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from surgsynth.core.types import Boxes, Dataset, Frame, Split
from surgsynth.errors import DataError, ParameterError, format_items
from surgsynth.io.splits import select_held_out_split
from surgsynth.utils.filesystem import PathLike


def select_labelled_frames(frames: Iterable[Frame]) -> list[Frame]:
    """Return each labelled view as a frame. An unlabelled view is not known to be empty."""
    return [view for frame in frames for view in frame.views if view.boxes is not None]


def require_boxes(dataset: Dataset, split: Split | None = None) -> list[Frame]:
    """Return the labelled views of `split`, or of all splits. Raise if none has a box."""
    if dataset.label_error:
        raise DataError(dataset.label_error)
    frames = select_labelled_frames(dataset.require_split(split) if split else dataset)
    if not any(frame.boxes for frame in frames):
        scope = f" in its {split} split" if split else ""
        message = f"{dataset.root} has no boxes{scope}. Label its frames: see docs/labelling.md."
        raise DataError(" ".join([message, *dataset.notes]))
    return frames


def require_known_classes(
    source: PathLike, labels: Iterable[Boxes | None], known: Collection[str], reference_name: str
) -> None:
    """Raise if a class is not in `known`. `reference_name` is a possessive: "the model's"."""
    names = {box.name for boxes in labels for box in boxes or ()}
    if unknown := sorted(names - set(known)):
        raise DataError(
            f"The class names of {source} differ from {reference_name}: it has "
            f"{format_items(unknown)}, and the known ones are {format_items(known)}. "
            "Rename them to match."
        )


def select_evaluation_frames(dataset: Dataset, split: str | None) -> tuple[Split, list[Frame]]:
    held_out_split = select_held_out_split(dataset, split)
    return held_out_split, require_boxes(dataset, held_out_split)


def list_box_classes(dataset: Dataset, box_layouts: Sequence[Boxes]) -> list[str]:
    """Return all of the dataset's classes, so that generated labels use the same class ids."""
    if not any(box_layouts):
        raise ParameterError(
            f"Cropping to `size` removes all boxes of {dataset.root}. Pass only the longer "
            "dimension, which keeps the frames' aspect ratio."
        )
    return list(dataset.classes)


def count_class_frames(frames: Sequence[Frame]) -> Counter[str]:
    """Return the number of frames that show each class."""
    return Counter(name for frame in frames for name in {box.name for box in frame.boxes or ()})


def describe_untrained_classes(
    held_out: Sequence[Frame], training_counts: dict[str, int]
) -> list[str]:
    """Return a warning on the classes of `held_out` that no real training frame shows, if any."""
    names = sorted(name for name in count_class_frames(held_out) if not training_counts.get(name))
    if not names:
        return []
    return [f"Held-out frames show classes that have no real training box: {format_items(names)}."]
