"""The splits that a dataset declares through `data.yaml`, image lists or directory names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from surgsynth.core.types import SPLITS, Dataset, Split
from surgsynth.errors import DataError, ParameterError, format_items
from surgsynth.io.annotations.data_yaml import TRAINER_LISTS, read_data_yaml
from surgsynth.io.file_index import FileIndex, list_path_aliases, list_subpaths, normalize_name
from surgsynth.io.images import IMAGE_SUFFIXES
from surgsynth.io.text import read_lines

Members = Mapping[Split, set[Path]]
"""The image paths of each split. Splits may overlap."""

IMAGE_DIRECTORIES = ("images", "jpegimages")
_LIST_DIRECTORIES = ("main", "imagesets", "splits", "split", "lists")

# The only numeric suffix is a year: `test2017` is a split, but `test2` is a recording.
_SPLIT_NAME = re.compile(
    r"(?:obj_)?(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    r"(?:[-_ ]?(?:20\d\d|set|data|images))?"
)


def parse_split_name(name: str) -> Split | None:
    match = _SPLIT_NAME.fullmatch(name.lower())
    return next((split for split in SPLITS if match and match[split]), None)


def select_held_out_split(dataset: Dataset, requested_split: str | None) -> Split:
    """Parse `requested_split`. It defaults to the first of test, val and train that has frames."""
    default_split = next(name for name in reversed(SPLITS) if dataset.split(name))
    split = parse_split_name(requested_split or default_split)
    if not split:
        raise ParameterError(f"`split` must be train, val or test, not {requested_split!r}.")
    return split


def find_split_in_filename(stem: str) -> Split | None:
    return _find_split(re.split(r"[-_. ]", stem))


def find_split_in_path(path: Path, root: Path) -> Split | None:
    return _find_split(_get_directory_names(path, root))


def get_case_directories(path: Path, root: Path, is_stereo: bool = False) -> tuple[str, ...]:
    """Return the directory names between `root` and `path`, except split and layout names."""
    layout_names = (*IMAGE_DIRECTORIES, "left") if is_stereo else IMAGE_DIRECTORIES
    return tuple(
        name
        for name in _get_directory_names(path, root)
        if normalize_name(name) not in layout_names and not parse_split_name(name)
    )


def merge_members(members: Members, fallback: Members) -> Members:
    """Add the images of `fallback` that are in no split of `members`."""
    assigned_images = set().union(*members.values())
    merged = {
        split: members.get(split, set()) | (fallback.get(split, set()) - assigned_images)
        for split in SPLITS
    }
    return {split: images for split, images in merged.items() if images}


def group_by_directory(images: Iterable[Path], root: Path) -> Members:
    """Group `images` by the outermost directory below `root` that has a split's name."""
    members = defaultdict(set)
    for image in images:
        if split := find_split_in_path(image, root):
            members[split].add(image)
    return members


def is_incidental_split(members: Members, images: Sequence[Path], root: Path) -> bool:
    """Whether the only split is a directory named `training`, which is one of several classes."""
    if members.keys() != {"train"} or len(members["train"]) == len(images):
        return False
    return all(
        "training" in normalize_name(path.relative_to(root)).split("/") for path in members["train"]
    )


def read_list_members(file_index: FileIndex, images: Sequence[Path]) -> Members:
    """Read image lists such as Darknet's `train.txt` or Pascal VOC's `ImageSets/Main/val.txt`."""
    members: dict[Split, set[Path]] = defaultdict(set)
    root = file_index.root
    for path in file_index.list_files(root, ".txt"):
        split = parse_split_name(path.stem)
        if split and (path.parent == root or normalize_name(path.parent.name) in _LIST_DIRECTORIES):
            members[split] |= _read_image_list(path, images)
    return {split: paths for split, paths in members.items() if paths}


def read_yaml_members(file_index: FileIndex, yaml_path: Path) -> Members:
    """Read the directories and image lists that a `data.yaml` names for each split."""
    data_yaml = read_data_yaml(yaml_path)
    root = file_index.root
    members = defaultdict(set)
    for split in SPLITS:
        entries = getattr(data_yaml, split) or []
        for entry in [entries] if isinstance(entries, str) else entries:
            path = _resolve_entry(file_index, yaml_path.parent, data_yaml.path or "", entry)
            if path and path.is_dir():
                members[split].update(file_index.list_files(path, *IMAGE_SUFFIXES))
            elif path:
                # A list's paths are relative to its directory or to the dataset's root.
                directory = root if path.is_relative_to(root) else path.parent
                images = _read_image_list(path, file_index.list_files(directory, *IMAGE_SUFFIXES))
                if not images and split != "train" and read_lines(path):
                    raise DataError(
                        f"{path} lists the {split} split, but none of its images is in "
                        f"{directory}. Correct its paths, or remove {split!r} from {yaml_path}."
                    )
                members["train" if entry == TRAINER_LISTS["val"] else split].update(images)
            elif split == "train":  # Roboflow names held-out directories that it did not export.
                raise DataError(f"{yaml_path}: its train entry, {entry}, does not exist.")
    # With `train: images`, `images/test` is still held out even if the file has no `test` key.
    for split, images in group_by_directory(members.get("train", ()), root).items():
        if split not in members and images != members["train"]:
            members[split] = images
    return members


def assign_images(images: Sequence[Path], members: Members) -> tuple[dict[Path, Split], list[str]]:
    """Return one split per used image, and warnings. Test overrides val, which overrides train."""
    warnings = []
    held_out_images = {*members.get("val", ()), *members.get("test", ())}
    train_images = members.get("train") or set(images) - held_out_images
    if train_images and train_images <= held_out_images:
        warnings.append("The val and test splits repeat every train frame: those are not held out.")
        held_out_images -= train_images
    assignments: dict[Path, Split] = dict.fromkeys(train_images, "train")
    for split in ("val", "test"):
        assignments |= dict.fromkeys(members.get(split, set()) & held_out_images, split)
    if unused_images := set(images) - assignments.keys():
        directories = format_items(sorted({image.parent for image in unused_images}), max_count=5)
        warnings.append(
            f"{len(unused_images)} images are in no split, and are not used. They are in "
            f"{directories}. The dataset has a training split (a data.yaml entry, a list, or a "
            "directory such as 'train'): add them to it, or rename it to use every image."
        )
    return assignments, warnings


def _find_split(names: Iterable[str]) -> Split | None:
    return next(filter(None, map(parse_split_name, names)), None)


def _get_directory_names(path: Path, root: Path) -> tuple[str, ...]:
    return path.parent.relative_to(root).parts if path.is_relative_to(root) else ()


def _list_trailing_paths(name: str) -> list[Path]:
    parts = PurePosixPath(name.replace("\\", "/")).parts
    return [Path(*parts[start:]) for start in range(len(parts))]


def _resolve_entry(file_index: FileIndex, directory: Path, base: str, entry: str) -> Path | None:
    """Resolve `entry`, or its longest existing trailing subpath if the dataset was moved."""
    subpaths = _list_trailing_paths(entry) or [Path()]
    # Roboflow writes `../train/images` for `train/images`, so paths inside `directory` come first.
    inner_paths = [path for path in subpaths if ".." not in path.parts and not path.is_absolute()]
    candidates = [] if Path(entry).is_absolute() else inner_paths[:1]
    candidates += [base_path / subpaths[0] for base_path in _list_trailing_paths(base)]
    candidates += [subpaths[0], *inner_paths]
    return next(filter(None, (file_index.find_path(directory, path) for path in candidates)), None)


def _read_image_list(path: Path, images: Sequence[Path]) -> set[Path]:
    """Match each line of `path` to one of `images` by the longest common trailing subpath."""
    images_by_alias = defaultdict(list)
    for image in images:
        for alias in set(list_path_aliases(image)):
            images_by_alias[alias].append(image)
    split = parse_split_name(path.stem)
    listed_images = set()
    for line in read_lines(path):
        subpaths = list_subpaths(normalize_name(line.strip('"')))
        matches = next(filter(None, map(images_by_alias.get, subpaths)), [])
        if len(matches) > 1:  # Several splits use the same file name.
            in_split = [item for item in matches if find_split_in_path(item, path.parent) == split]
            matches = in_split or matches
            matches = [item for item in matches if item.is_relative_to(path.parent)] or matches
        if len(matches) > 1:
            raise DataError(
                f"{path} lists {line}, which could be {matches[0]} or {matches[1]}. "
                "Add the directory to that line."
            )
        listed_images.update(matches)
    return listed_images
