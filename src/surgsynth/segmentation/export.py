"""Writing of frames and their instrument masks, as YOLO polygons and COCO."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from surgsynth.core.types import SPLITS, Frame, ImageArray
from surgsynth.data.digests import compute_content_digests
from surgsynth.io.annotations.coco import format_coco
from surgsynth.io.annotations.writer import write_ultralytics
from surgsynth.io.annotations.yolo import mark_model_labelled
from surgsynth.io.image_writer import write_image
from surgsynth.io.manifest import EXPORTS_DIRECTORY, ManifestEntry, write_manifest
from surgsynth.segmentation.masks import Mask
from surgsynth.segmentation.segmenter import InstrumentMask

POLYGON_TOLERANCE = 0.75
"""The maximum distance of a simplified polygon from its outline, in pixels."""


class MaskExporter:
    def __init__(self, directory: Path, frames: Sequence[Frame], classes: Sequence[str]) -> None:
        self._directory = directory
        self._classes = classes
        # The index keeps the order, and makes the names of identical files unique.
        self._stems = {
            frame: f"{index:06d}_{digest.partition('@')[0]}"
            for index, (frame, digest) in enumerate(
                zip(frames, compute_content_digests(frames), strict=True)
            )
        }
        self._records: dict[Frame, list[dict[str, Any]]] = {}

    def write_frame(self, frame: Frame, image: ImageArray, masks: Sequence[InstrumentMask]) -> None:
        path = self._directory / "images" / frame.split / f"{self._stems[frame]}.png"
        write_image(path, image, frame.origin)
        self._records[replace(frame, path=path, time=None, right=None)] = [
            {
                "segmentation": [polygon.ravel().tolist() for polygon in trace_polygons(mask)],
                "area": int(mask.sum()),
                "quality": quality,
            }
            for mask, quality in masks
        ]

    def write_annotations(self) -> None:
        frames = list(self._records)
        write_ultralytics(self._directory, frames, self._classes)
        for frame in frames:
            self._write_yolo_polygons(frame)
        for split in SPLITS:
            self._write_coco(split, [frame for frame in frames if frame.split == split])
        entries = [
            ManifestEntry(
                file=frame.path.relative_to(self._directory).as_posix(),
                synthetic=frame.origin is not None,
                origin=frame.origin,
                split=frame.split,
                ignored_boxes=frame.ignored_boxes,
            )
            for frame in frames
        ]
        write_manifest(self._directory, entries)

    def _write_yolo_polygons(self, frame: Frame) -> None:
        """YOLO has one polygon for each object, so it gets the largest."""
        lines = []
        for box, record in zip(frame.boxes or (), self._records[frame], strict=True):
            points = np.reshape(record["segmentation"][0], (-1, 2)) / frame.size
            values = " ".join(f"{value:.6f}" for value in points.ravel())
            lines.append(f"{self._classes.index(box.name)} {values}\n")
        path = self._directory / "labels" / frame.split / f"{frame.path.stem}.txt"
        path.write_bytes(mark_model_labelled("".join(lines)).encode())

    def _write_coco(self, split: str, frames: Sequence[Frame]) -> None:
        if not frames:
            return
        coco = json.loads(
            format_coco({f"{split}/{frame.path.name}": frame for frame in frames}, self._classes)
        )
        annotations = (
            annotation for annotation in coco["annotations"] if not annotation["iscrowd"]
        )
        records = (record for frame in frames for record in self._records[frame])
        for annotation, record in zip(annotations, records, strict=True):
            annotation |= record
        coco["info"]["description"] = (
            "The masks are model-labelled, by SAM 2. Each bbox is the input's box."
        )
        path = self._directory / EXPORTS_DIRECTORY / "coco" / f"instances_{split}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(coco))


def trace_polygons(mask: Mask) -> list[np.ndarray]:
    """Return the outline of each connected component, largest first, as [vertices, 2] in pixels."""
    # Doubling keeps thin parts from collapsing to lines, since contours join the pixels' centers.
    contours, _ = cv2.findContours(
        mask.repeat(2, 0).repeat(2, 1), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    polygons = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        simplified = cv2.approxPolyDP(contour, 2 * POLYGON_TOLERANCE, closed=True)
        polygons.append(((simplified if len(simplified) >= 3 else contour)[:, 0] + 0.5) / 2)
    return polygons
