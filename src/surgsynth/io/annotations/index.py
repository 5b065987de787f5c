"""Collection of every annotation of each image, from all the label files of a dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from surgsynth.core.types import Split
from surgsynth.errors import DataError, format_items
from surgsynth.io.annotations.annotation import Annotation, UnsupportedLabelsError, VideoInfo
from surgsynth.io.annotations.class_lists import CLASS_LIST_NAMES, ClassLists, is_cvat_directory
from surgsynth.io.annotations.formats import (
    ARCHIVE_SUFFIXES,
    LABEL_SUFFIXES,
    UNSUPPORTED_FORMAT,
    read_head,
    read_label_file,
)
from surgsynth.io.annotations.matching import ImageMatcher, Match, find_sidecars
from surgsynth.io.annotations.yolo import read_yolo
from surgsynth.io.file_index import FileIndex, normalize_name
from surgsynth.io.manifest import MANIFEST_FILE
from surgsynth.io.splits import find_split_in_filename, find_split_in_path, parse_split_name

_YOLO_LINE = re.compile(rb"\s*\d+(\.0+)?[ \t,;]+-?([01]?[.,]\d|[01]\b)[-\d.,;e \t]{6,}([\r\n]|$)")
_OTHER_LABEL_LINE = re.compile(
    rb"[^\r\n]*\.(png|jpe?g|bmp|tiff?|webp)\s+\d+([\s,]|$)|\d+(,-?[\d.]+){8,9}([\r\n]|$)"
)
"""An image name and a number (Keras YOLO, ImageNet, WiderFace), or a row of MOT ground truth."""
_METADATA_NAMES = (*CLASS_LIST_NAMES, MANIFEST_FILE, "notes.json", "detections.csv")


class LabelIndex:
    """Reads multi-image label files at once, and per-image (sidecar) files on demand."""

    def __init__(
        self,
        file_index: FileIndex,
        images: Sequence[Path],
        class_lists: ClassLists,
        is_prepared: bool = False,
    ) -> None:
        self.splits: dict[Split, set[Path]] = defaultdict(set)
        """The splits that files such as `instances_val.json` imply."""
        self._file_index = file_index
        self._class_lists = class_lists
        self._is_prepared = is_prepared
        self._matcher = ImageMatcher(file_index.root, images)
        self._sidecars = find_sidecars(file_index, images)
        self._annotations: dict[Path, list[Annotation]] = defaultdict(list)
        self._parsed_files: dict[Path, list[Annotation]] = {}
        self._skipped_files: dict[str, list[Path]] = defaultdict(list)
        self._warnings: list[str] = []

        sidecars = {path for paths in self._sidecars.values() for path in paths}
        # An unmatched file among sidecars has no image, and must not label an image of the same
        # name in another directory. File names are unique in a prepared dataset.
        self._sidecar_directories = set() if is_prepared else {path.parent for path in sidecars}
        for path in file_index.list_files(file_index.root, *LABEL_SUFFIXES, *ARCHIVE_SUFFIXES):
            suffix = path.suffix.lower()
            if path.name.lower() in _METADATA_NAMES or (path in sidecars and suffix != ".json"):
                continue
            if suffix == ".txt":
                self._add_text_file(path)
                continue
            annotations = self._read_file(path)
            if annotations and annotations[0].image_name is not None:
                self._add_listing(path, annotations)
            elif annotations and path not in sidecars:
                self._add_sidecar(path)

    def get_annotations(self, image: Path) -> list[Annotation]:
        annotations = self._annotations.get(image, [])[::-1]
        for path in self._sidecars.get(image, ()):
            if path.suffix.lower() == ".txt":
                annotations.append(self._read_yolo(path))
            else:
                annotations += [item for item in self._read_file(path) if item.image_name is None]
        return annotations

    def get_notes(self) -> list[str]:
        """Name each label file that was skipped or only partly read, with the reason."""
        notes = []
        for reason, paths in self._skipped_files.items():
            names = (os.path.relpath(path, self._file_index.root) for path in paths)
            notes.append(
                f"Not read as labels: {format_items(names, max_count=3)}, because {reason}."
            )
        return [*notes, *self._warnings]

    def _read_file(self, path: Path) -> list[Annotation]:
        if path not in self._parsed_files:
            try:
                self._parsed_files[path] = read_label_file(path)
            except UnsupportedLabelsError as error:
                self._parsed_files[path] = []
                self._skipped_files[str(error)].append(path)
        return self._parsed_files[path]

    def _read_yolo(self, path: Path) -> Annotation:
        annotation = read_yolo(path, self._class_lists.get_class_list(path.parent))
        if not annotation.labels and not annotation.is_declared_empty:
            annotation.is_explicit = not self.is_bulk_export(path.parent)
        return annotation

    def is_bulk_export(self, directory: Path) -> bool:
        """Whether CVAT or Label Studio wrote `directory`, with files for unvisited images too."""
        get_entries = self._file_index.get_entries_named
        is_from_label_studio = get_entries(directory.parent, "notes.json")
        # CVAT's Ultralytics export puts `train.txt` beside `labels/train`, and `prepare` does not.
        image_list = get_entries(directory.parent.parent, f"{normalize_name(directory.name)}.txt")
        is_from_cvat = is_cvat_directory(directory) or (self._is_prepared and image_list)
        return bool(is_from_cvat or is_from_label_studio)

    def _add_text_file(self, path: Path) -> None:
        head = read_head(path)
        is_split_list = parse_split_name(path.stem) is not None
        if _YOLO_LINE.match(head):
            self._add_sidecar(path)
        elif not is_split_list and self._match_file(path).images:
            if head.strip():
                self._skipped_files["the lines are not YOLO's 'class x y width height'"].append(
                    path
                )
            else:
                self._add_sidecar(path)
        elif not is_split_list and _OTHER_LABEL_LINE.match(head):
            self._skipped_files[UNSUPPORTED_FORMAT].append(path)

    def _add_sidecar(self, path: Path) -> None:
        """Match a per-image file that lies outside the conventional directories."""
        images = [] if path.parent in self._sidecar_directories else self._match_file(path).images
        if len(images) == 1:
            self._sidecars.setdefault(images[0], []).append(path)
        elif images:
            self._skipped_files["several images have that name. Move each beside its image"].append(
                path
            )
        else:
            self._skipped_files["no image has that name"].append(path)

    def _match_file(self, path: Path) -> Match:
        name = path.relative_to(self._file_index.root).with_suffix("").as_posix()
        return self._matcher.match_name(name, path, find_split_in_path(path, self._file_index.root))

    def _check_video(self, path: Path, video: VideoInfo) -> bool:
        """Whether the images are the frames of `video`. Their counts may differ by one."""

        def has_frame(index: int) -> bool:
            return bool(self._matcher.match_name(video.get_image_name(index), path, None).images)

        count = video.frame_count
        if has_frame(0) and has_frame(max(0, count - 2)) and not has_frame(count + 1):
            return True
        reason = (
            f"its tracks require {count} images named {video.get_image_name(0)} onward, at the "
            f"project's frame rate (about {count / video.duration:.3g}). See docs/labelling.md"
        )
        self._skipped_files[reason].append(path)
        return False

    def _add_listing(self, path: Path, annotations: Sequence[Annotation]) -> None:
        """Match the records of a file that describes many images."""
        videos = dict.fromkeys(annotation.video for annotation in annotations)
        skipped_videos = {video for video in videos if video and not self._check_video(path, video)}
        annotations = [item for item in annotations if item.video not in skipped_videos]
        if not annotations:
            return
        file_split = find_split_in_filename(path.stem)
        matches = []
        best_scores: dict[Path, tuple[int, ...]] = {}
        for annotation in annotations:
            name = annotation.image_name or ""
            split = parse_split_name(annotation.subset or "") or file_split
            subset_name = f"{annotation.subset}/{name}" if annotation.subset else name
            match = self._matcher.match_name(subset_name, path, split)
            if len(match.images) > 1:
                raise DataError(
                    f"{path} labels {name}, which could be {match.images[0]} or "
                    f"{match.images[1]}. Add the directory to that name."
                )
            for image in match.images:
                best_scores[image] = max(match.score, best_scores.get(image, ()))
            matches.append((annotation, match, split))

        has_shapes = any(annotation.labels or annotation.error for annotation in annotations)
        missing_names = []
        for annotation, match, split in matches:
            # If `b/1.png` is missing, its record must not label `a/1.png`, which has a record too.
            if not match.images or match.score < best_scores[match.images[0]]:
                missing_names.append(annotation.image_name)
                continue
            if split:
                self.splits[split].add(match.images[0])
            if has_shapes or annotation.is_explicit or annotation.skipped_shapes:
                self._annotations[match.images[0]].append(annotation)
        if not has_shapes:
            self._warnings.append(f"{path} contains no boxes.")
        if missing_names:
            self._warnings.append(
                f"{path} lists {len(missing_names)} images that do not exist: "
                f"{format_items(missing_names, max_count=3)}."
            )
