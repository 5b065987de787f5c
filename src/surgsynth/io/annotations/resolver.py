"""Resolution of each frame's label state: unlabelled, empty or boxes, by a person or a model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Boxes, Frame, Split
from surgsynth.errors import DataError, format_counts, format_items
from surgsynth.io.annotations.annotation import Annotation, DatasetLabelsError
from surgsynth.io.annotations.class_names import normalize_class_name
from surgsynth.io.annotations.data_yaml import DataYaml, includes_split
from surgsynth.io.annotations.validation import BoxChecker
from surgsynth.io.file_index import get_sort_key, normalize_name
from surgsynth.io.images import ImageHeader
from surgsynth.io.manifest import UNLABELLED_DIRECTORY

TOLERANCE_PIXELS = 1.5
"""Two files agree within this distance. VOC rounds coordinates, and may count them from 1."""


class _Candidate(NamedTuple):
    annotation: Annotation
    boxes: Boxes
    ignored_boxes: Boxes


class _FrameRecord(NamedTuple):
    frame: Frame
    annotations: Sequence[Annotation]
    selected: Annotation | None


class Resolver:
    """Call `add_frame` for each image, then `resolve_frames` once."""

    def __init__(self, data_yaml: DataYaml, yaml_path: Path, is_prepared: bool) -> None:
        self.notes: list[str] = []
        self.label_error: str | None = None
        """Set if the user must declare whether the frames without boxes are empty."""
        self._yaml_path = yaml_path
        self._data_yaml = data_yaml
        self._is_prepared = is_prepared
        self._checker = BoxChecker()
        self._groups: dict[tuple[Split, bool, bool], list[_FrameRecord]] = defaultdict(list)
        self._skipped_shapes: Counter[str] = Counter()
        self._skipped_paths: dict[Path, None] = {}
        self._overrides: list[str] = []

    def add_frame(
        self, frame: Frame, header: ImageHeader, annotations: Sequence[Annotation]
    ) -> None:
        """Apply `annotations` to `frame`. Raises if one is invalid or two conflict."""
        candidates = []
        for annotation in annotations:
            if annotation.error:
                raise DataError(annotation.error)
            if annotation.skipped_shapes:
                self._skipped_shapes.update(annotation.skipped_shapes)
                self._skipped_paths[annotation.path] = None
            if annotation.labels or (annotation.is_explicit and not annotation.skipped_shapes):
                candidates.append(self._check_boxes(annotation, header))
        selected = None
        if candidates:
            selected, boxes, ignored_boxes = self._select_candidate(frame, candidates)
            frame = replace(
                frame,
                boxes=boxes,
                ignored_boxes=ignored_boxes,
                model_labelled=selected.model_labelled,
            )
        # Each group holds the frames that one labelling session would cover.
        directories = [normalize_name(name) for name in frame.path.parts[-4:-1]]
        key = (frame.split, UNLABELLED_DIRECTORY in directories, directories[-1] == "right")
        self._groups[key].append(_FrameRecord(frame, annotations, selected))

    def resolve_frames(self) -> list[Frame]:
        """Return the added frames in path order, with a state for those that no file defines."""
        frames = [frame for group in self._groups.values() for frame in self._resolve_group(group)]
        frames.sort(key=lambda frame: get_sort_key(frame.path))
        self.notes += self._checker.get_warnings()
        if self._overrides:
            self.notes.append(
                f"Overridden label files: {format_items(self._overrides, max_count=3)}."
            )
        if self._skipped_shapes:
            paths = format_items(self._skipped_paths, max_count=3)
            self.notes.append(
                f"Shapes that define no box were skipped in {paths}: "
                f"{format_counts(self._skipped_shapes)}. "
                "A frame with only such shapes is not labelled."
            )
        if model_count := sum(frame.model_labelled for frame in frames):
            self.notes.append(f"{model_count} frames are model-labelled, and not yet confirmed.")
        if ignored_count := sum(len(frame.ignored_boxes) for frame in frames):
            self.notes.append(f"{ignored_count} boxes are ignored regions (difficult or crowd).")
        unlabelled_count = sum(frame.boxes is None for frame in frames)
        if 0 < unlabelled_count < len(frames):
            self.notes.append(f"{unlabelled_count} frames are not labelled.")
        return frames

    def _check_boxes(self, annotation: Annotation, header: ImageHeader) -> _Candidate:
        objects = [label for label in annotation.labels if not label.is_ignored]
        regions = [label for label in annotation.labels if label.is_ignored]
        boxes = self._checker.check_boxes(objects, header)
        return _Candidate(annotation, boxes, self._checker.check_boxes(regions, header))

    def _select_candidate(self, frame: Frame, candidates: Sequence[_Candidate]) -> _Candidate:
        """Rank a person above a model, then boxes above an empty file. Equal ranks must agree."""

        def get_rank(candidate: _Candidate) -> tuple[bool, bool]:
            has_boxes = bool(candidate.boxes or candidate.ignored_boxes)
            return not candidate.annotation.model_labelled, has_boxes

        selected = max(candidates, key=lambda item: (get_rank(item), len(item.ignored_boxes)))
        for other in candidates:
            if other is selected or _are_candidates_equal(selected, other, frame.size):
                continue
            if get_rank(other) < get_rank(selected):
                self._overrides.append(f"{other.annotation.path} by {selected.annotation.path}")
                continue
            raise DatasetLabelsError(
                f"{frame.path} has different boxes in {selected.annotation.labels[0].location} "
                f"and in {other.annotation.labels[0].location}. "
                "Keep the correct labels, and move the others out of the dataset."
            )
        return selected

    def _resolve_group(self, group: Sequence[_FrameRecord]) -> list[Frame]:
        split = group[0].frame.split
        empty_paths = self._find_implicit_empty(group)
        # Neither an empty nor a missing YOLO file can be marked, so its directory's marks apply.
        model_directories = {
            annotation.path.parent
            for record in group
            for annotation in record.annotations
            if annotation.model_labelled and _is_yolo(annotation)
        }
        is_confirmed = includes_split(self._data_yaml.confirmed, split)
        frames = []
        for frame, _, selected in group:
            if frame.path in empty_paths:
                frame = replace(frame, boxes=(), model_labelled=bool(model_directories))
            elif selected and not selected.labels and selected.path.parent in model_directories:
                is_ambiguous = _is_yolo(selected) and not selected.is_declared_empty
                frame = replace(frame, model_labelled=selected.model_labelled or is_ambiguous)
            frames.append(replace(frame, model_labelled=False) if is_confirmed else frame)
        return frames

    def _find_implicit_empty(self, group: Sequence[_FrameRecord]) -> set[Path]:
        """Return the paths of the frames that are empty by convention or by `fully_labelled`."""
        split = group[0].frame.split
        unresolved_records = [
            record
            for record in group
            if not record.selected
            and not any(annotation.skipped_shapes for annotation in record.annotations)
        ]
        annotation_lists = [record.annotations for record in group if record.annotations]
        if self._data_yaml.fully_labelled is not None:
            is_complete = includes_split(self._data_yaml.fully_labelled, split)
            return {record.frame.path for record in unresolved_records if is_complete}
        listed_paths = {record.frame.path for record in unresolved_records if record.annotations}
        if self._is_prepared:
            if listed_paths:
                self.notes.append(
                    f"{len(listed_paths)} {split} frames are exported without boxes, and count as "
                    "not labelled. Tag those that show no tools as 'empty', or write "
                    f"'fully_labelled: true' in {self._yaml_path}."
                )
            return set()

        is_yolo = bool(annotation_lists) and all(
            any(map(_is_yolo, items)) for items in annotation_lists
        )
        paths = {record.frame.path for record in unresolved_records} if is_yolo else listed_paths
        total_count = len(group) if is_yolo else len(annotation_lists)
        if 2 * len(paths) > total_count:
            self.label_error = (
                f"{len(paths)} of {total_count} {split} frames have no boxes, and may be empty or "
                f"not labelled yet. In {self._yaml_path}, write 'fully_labelled: true' if they "
                "show no tools, or 'fully_labelled: false' to exclude them."
            )
            self.notes.append(self.label_error)
            return set()
        if missing_count := len(paths - listed_paths):
            self.notes.append(
                f"{missing_count} frames have no label file in {split}, which in YOLO means no "
                "tools. If they are not labelled, write 'fully_labelled: false' in "
                f"{self._yaml_path}."
            )
        return paths


def _is_yolo(annotation: Annotation) -> bool:
    return annotation.path.suffix.lower() == ".txt"


def _are_candidates_equal(first: _Candidate, second: _Candidate, size: Size) -> bool:
    """A format without ignored regions either omits them or lists them as boxes."""
    return _are_boxes_equal(first.boxes, second.boxes, size) or _are_boxes_equal(
        first.boxes + first.ignored_boxes, second.boxes + second.ignored_boxes, size
    )


def _are_boxes_equal(first: Boxes, second: Boxes, size: Size) -> bool:
    def is_same_box(box: Box, other: Box) -> bool:
        pairs = zip(box.to_pixels(size), other.to_pixels(size), strict=True)
        is_close = all(abs(value - other_value) <= TOLERANCE_PIXELS for value, other_value in pairs)
        return is_close and normalize_class_name(box.name) == normalize_class_name(other.name)

    def is_subset(boxes: Boxes, others: Boxes) -> bool:
        return all(any(is_same_box(box, other) for other in others) for box in boxes)

    return len(first) == len(second) and is_subset(first, second) and is_subset(second, first)
