"""CVAT's native XML: "CVAT for images" and "CVAT for video"."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from surgsynth.io.annotations.annotation import MAX_FRAME_COUNT, Annotation, UnsupportedLabelsError
from surgsynth.io.annotations.shapes import (
    convert_xywh_to_xyxy,
    get_ellipse_bounds,
    merge_groups,
    rotate_box,
    validate_polygon,
)
from surgsynth.io.annotations.validation import Label, parse_number

_DIMENSIONS = ("width", "height")


def read_cvat(path: Path, root: Element) -> list[Annotation]:
    annotations = [_read_image(path, image, list(image)) for image in root.iterfind("image")]
    if root.find("track") is not None:
        annotations += _read_tracks(path, root)
    return annotations


def _read_tracks(path: Path, root: Element) -> list[Annotation]:
    """Read tracks, which include each interpolated shape. Images are named `frame_000000` on."""
    task_subsets = [task.findtext("subset") or "default" for task in root.iterfind(".//tasks/task")]
    if len(set(task_subsets)) < len(task_subsets):
        raise UnsupportedLabelsError(
            "several videos of the project have the same frame names. Export each task separately"
        )
    shapes: dict[tuple[str, int], list[Element]] = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            index = int(parse_number(shape.get("frame"), f"{path}, track {track.get('id')}"))
            shape.attrib = track.attrib | shape.attrib
            shapes[track.get("subset", ""), index].append(shape)
    subsets = {subset for subset, _ in shapes}
    if len(subsets) == 1:
        for index in _get_frame_range(path, root):
            shapes.setdefault((min(subsets), index), [])
    size = {name: root.findtext(f".//original_size/{name}") or "0" for name in _DIMENSIONS}
    if len(root.findall(".//original_size")) > 1:  # A project's videos may differ in size.
        size = {}
    return [
        _read_image(path, Element("image", size, name=f"frame_{index:06d}", subset=subset), group)
        for (subset, index), group in shapes.items()
    ]


def _get_frame_range(path: Path, root: Element) -> range:
    start, stop = (root.findtext(f"meta/*/{tag}_frame") for tag in ("start", "stop"))
    if not start or not stop:
        return range(0)
    step = re.search(r"step=([1-9]\d{0,8})", root.findtext("meta/*/frame_filter", ""))
    first, last = (int(parse_number(text, f"{path}, meta")) for text in (start, stop))
    return range(first, last + 1, int(step[1]) if step else 1)[:MAX_FRAME_COUNT]


def _read_image(path: Path, image: Element, shapes: Sequence[Element]) -> Annotation:
    name = image.get("name", "")
    location = f"{path}, image {name}"
    annotation = Annotation(path, name, subset=image.get("subset"))
    visible_shapes = [shape for shape in shapes if shape.get("outside") != "1"]
    with annotation.capture_error(location):
        width, height = (parse_number(image.get(key) or "0", location) for key in _DIMENSIONS)
        labels = []
        for shape in visible_shapes:
            if shape.tag == "tag":
                annotation.add_tag(shape.get("label", ""))
            elif coordinates := _read_coordinates(shape, location):
                is_part = shape.tag != "box" and shape.get("group_id", "0") != "0"
                label = Label(location, shape.get("label", ""), coordinates, (width, height))
                labels.append((shape.get("group_id") if is_part else None, label))
            else:
                annotation.skipped_shapes.append(shape.tag)
        annotation.labels = merge_groups(labels)
    # CVAT changes `auto` to `semi-auto` when a person edits the shape.
    annotation.model_labelled = {shape.get("source") for shape in visible_shapes} == {"auto"}
    return annotation


def _read_coordinates(shape: Element, location: str) -> list[float] | None:
    def read_numbers(*names: str) -> list[float]:
        return [parse_number(shape.get(name), f"{location}, {name}") for name in names]

    rotation = parse_number(shape.get("rotation") or "0", f"{location}, rotation")
    match shape.tag:
        case "box":
            return rotate_box(read_numbers("xtl", "ytl", "xbr", "ybr"), rotation)
        case "ellipse":
            x, y, radius_x, radius_y = read_numbers("cx", "cy", "rx", "ry")
            return get_ellipse_bounds((x, y), (radius_x, radius_y), rotation)
        case "mask":
            return convert_xywh_to_xyxy(read_numbers("left", "top", "width", "height"))
        case "polygon":
            fields = re.split("[,;]", shape.get("points", "").strip("; "))
            return validate_polygon([parse_number(field, location) for field in fields], location)
    return None
