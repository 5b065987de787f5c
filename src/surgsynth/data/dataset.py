"""Opening of image directories, labelled datasets and videos as a `Dataset`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from surgsynth.core.types import Dataset, Frame
from surgsynth.data import discovery
from surgsynth.data.frame_loader import list_video_frames
from surgsynth.data.stereo_pairs import pair_directories
from surgsynth.errors import DataError, SurgsynthError, format_items
from surgsynth.io import splits
from surgsynth.io.annotations.annotation import DatasetLabelsError
from surgsynth.io.annotations.class_lists import ClassLists
from surgsynth.io.annotations.class_names import check_class_coverage, unify_classes
from surgsynth.io.annotations.data_yaml import DataYaml, find_data_yaml, read_data_yaml
from surgsynth.io.annotations.formats import ARCHIVE_SUFFIXES
from surgsynth.io.annotations.index import LabelIndex
from surgsynth.io.annotations.resolver import Resolver
from surgsynth.io.file_index import FileIndex, get_sort_key
from surgsynth.io.images import IMAGE_SUFFIXES, ImageHeader, read_image_header
from surgsynth.io.manifest import read_manifest
from surgsynth.io.video import is_output_video, is_video
from surgsynth.utils.filesystem import PathLike


def open_dataset(path: PathLike) -> Dataset:
    """Open images, a labelled dataset or videos, in any layout that docs/data.md lists.

    Reads all annotations and image headers, but keeps no pixel data: see `Frame.load_image`.
    A video is sampled once per second, or 100 times if it is shorter than 100 seconds.

    Args:
        path: A directory, a dataset's `data.yaml`, or a video file.

    Returns:
        A dataset with at least one frame.

    Raises:
        DataError: `path` does not exist, has no frames, or contains an unreadable file.
    """
    resolved = resolve_path(path)
    if resolved.is_file() and is_video(resolved):
        return _open_videos(resolved.parent, [resolved])
    dataset = open_images(resolved)
    videos = find_files(resolved, is_video) if resolved.is_dir() else []
    if dataset.frames and videos:
        note = f"{len(videos)} videos are skipped. surgsynth prepare combines videos and images."
        return replace(dataset, notes=(*dataset.notes, note))
    if not dataset.frames and not videos:
        hint = f"Pass a video, or a directory of {format_items(IMAGE_SUFFIXES)} files."
        raise DataError(" ".join([f"{path} holds no images.", hint, *dataset.notes]))
    if dataset.frames:
        return dataset
    real_videos = [video for video in videos if not is_output_video(video)] or videos
    notes = [*dataset.notes, *discovery.format_exclusions(resolved, set(videos) - set(real_videos))]
    return _open_videos(resolved, real_videos, notes)


def open_images(
    path: Path, image_paths: Sequence[Path] | None = None, unreadable: dict[Path, str] | None = None
) -> Dataset:
    """Open the images below `path`, or just `image_paths`, which are directly in it.

    The result may be empty. An unreadable image or label file raises an error, unless
    `unreadable` is a dictionary, which then receives the message.
    """
    file_index, data_yaml = _index_dataset(path, is_shallow=image_paths is not None)
    root = file_index.root
    manifest = None if image_paths else read_manifest(root)
    is_prepared = bool(manifest) or (not image_paths and discovery.has_prepare_report(root))
    images = list(image_paths or ())
    excluded: set[Path] = set()
    if not images:
        images, excluded = discovery.find_images(file_index, is_prepared)
    members = (
        splits.read_yaml_members(file_index, data_yaml) if data_yaml and not image_paths else {}
    )
    if is_prepared:  # data.yaml omits unlabelled frames, and a labelling tool may replace it
        members = splits.merge_members(splits.group_by_directory(images, root), members)
    images = sorted(set(images).union(*members.values()), key=get_sort_key)
    masks = set() if image_paths or is_prepared else discovery.find_masks(images)
    images = [image for image in images if image not in masks]

    prepared_root = root if is_prepared else discovery.find_prepared_root(root)
    class_lists = ClassLists(file_index, data_yaml, prepared_root=prepared_root)
    label_index = LabelIndex(file_index, images, class_lists, is_prepared=prepared_root is not None)
    if not images:
        notes = [*discovery.format_exclusions(root, excluded), *label_index.get_notes()]
        return Dataset(root, (), tuple(notes))
    members = members or _find_members(file_index, images, label_index)
    if is_prepared and members.get("val") == members.get("train"):  # written by version 0.4
        members = {split: paths for split, paths in members.items() if split != "val"}
    split_by_image, split_notes = splits.assign_images(images, members)
    if not split_by_image:
        raise DataError(f"The splits of {path} list none of its images.")

    headers: dict[Path, ImageHeader] = {}
    for image in filter(split_by_image.get, images):
        with _capture_error(image, unreadable):
            headers[image] = read_image_header(image)
    outputs = set() if image_paths or prepared_root else discovery.find_stray_outputs(root, headers)
    config_path = data_yaml or (prepared_root and find_data_yaml(file_index, prepared_root))
    config = read_data_yaml(config_path) if config_path else DataYaml()
    config_path = config_path or (prepared_root or root) / "data.yaml"
    resolver = Resolver(config, config_path, is_prepared=prepared_root is not None)
    for image, header in headers.items():
        if image not in outputs:
            category = next(iter(splits.get_case_directories(image, root)), None)
            frame = Frame(image, header.size, split_by_image[image], category, origin=header.origin)
            with _capture_error(image, unreadable):
                resolver.add_frame(frame, header, label_index.get_annotations(image))

    frames = resolver.resolve_frames()
    frames, stereo_notes = pair_directories(
        manifest.apply_to_frames(frames) if manifest else frames
    )
    frames, classes, class_notes = unify_classes(frames, class_lists.get_declared_classes())
    notes = [
        *discovery.format_exclusions(root, excluded | masks | outputs),
        *split_notes,
        *([] if image_paths else label_index.get_notes()),
        *class_lists.notes,
        *resolver.notes,
        *stereo_notes,
        *class_notes,
        *check_class_coverage(frames),
    ]
    has_splits = bool(members)
    return Dataset(root, tuple(frames), tuple(notes), classes, has_splits, resolver.label_error)


def resolve_path(path: PathLike) -> Path:
    """Return the absolute path. Symbolic links are kept, so that labels beside them are found."""
    if not Path(path).exists():
        raise DataError(f"{path} does not exist.")
    return Path(os.path.normpath(Path(path).absolute()))


def find_files(directory: Path, predicate: Callable[[Path], bool]) -> list[Path]:
    """Return the matching files below `directory`, except masks and outputs of surgsynth."""
    file_index = FileIndex(directory)
    discovery.hide_outputs(file_index)
    files = filter(predicate, file_index.list_files(directory))
    return discovery.exclude_mask_directories(directory, files)[0]


def _open_videos(root: Path, videos: Sequence[Path], initial_notes: Sequence[str] = ()) -> Dataset:
    frames = []
    notes = list(initial_notes)
    for video in videos:
        video_frames, warnings = list_video_frames(video)
        split = splits.find_split_in_path(video, root) or "train"
        category = next(iter(splits.get_case_directories(video, root)), None)
        frames += [replace(frame, split=split, category=category) for frame in video_frames]
        notes += warnings
    return Dataset(root, tuple(frames), tuple(notes))


def _index_dataset(path: Path, is_shallow: bool) -> tuple[FileIndex, Path | None]:
    if path.is_dir():
        file_index = FileIndex(path, is_shallow)
        return file_index, find_data_yaml(file_index, path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return FileIndex(path.parent), path
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        raise DataError(f"{path} is an archive. Unpack it, and pass the directory.")
    raise DataError(f"{path} is a file. Pass a directory, a video, or a dataset's data.yaml.")


def _find_members(
    file_index: FileIndex, images: Sequence[Path], label_index: LabelIndex
) -> splits.Members:
    """Return the splits of a dataset whose data.yaml gives none."""
    if members := splits.read_list_members(file_index, images):
        return members
    members = splits.group_by_directory(images, file_index.root)
    if not members or splits.is_incidental_split(members, images, file_index.root):
        return label_index.splits
    return members


@contextmanager
def _capture_error(image: Path, unreadable: dict[Path, str] | None) -> Iterator[None]:
    """Store an error that affects only `image` in `unreadable`, or raise it if that is None."""
    try:
        yield
    except SurgsynthError as error:
        if unreadable is None or isinstance(error, DatasetLabelsError):
            raise
        unreadable[image] = str(error)
