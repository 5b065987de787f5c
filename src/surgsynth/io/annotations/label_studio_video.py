"""Label Studio's video tracks, interpolated between keyframes to one annotation per frame."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from surgsynth.io.annotations.annotation import MAX_FRAME_COUNT, Annotation, Schema, VideoInfo
from surgsynth.io.annotations.matching import UPLOAD_PREFIX
from surgsynth.io.annotations.shapes import convert_xywh_to_xyxy
from surgsynth.io.annotations.validation import Label


class _Keyframe(Schema):
    frame: PositiveInt
    """Counted from 1."""
    enabled: bool = True
    """Whether the track continues after this frame."""
    x: float
    y: float
    width: float
    height: float
    rotation: float = 0

    @property
    def values(self) -> tuple[float, ...]:
        return self.x, self.y, self.width, self.height, self.rotation


class _Track(Schema):
    frame_count: int = Field(validation_alias="framesCount", gt=0, le=MAX_FRAME_COUNT)
    duration: PositiveFloat
    sequence: list[_Keyframe]
    labels: list[str] = []


def read_tracks(
    path: Path, location: str, video_name: str, records: Sequence[Any]
) -> list[Annotation]:
    """Return an annotation for each frame of the video, from its `VideoRectangle` regions."""
    tracks = [_Track.parse(record, location, "Label Studio video JSON") for record in records]
    stem = UPLOAD_PREFIX.sub("", PurePosixPath(video_name).stem)
    video = VideoInfo(stem, tracks[0].frame_count, tracks[0].duration)
    annotations = [
        Annotation(path, video.get_image_name(index), video=video)
        for index in range(video.frame_count)
    ]
    for track in tracks:
        for frame, (*box_xywh, rotation) in _interpolate_track(track, video.frame_count):
            annotation = annotations[frame - 1]
            if rotation % 360:  # The bounds depend on the aspect ratio, which the export omits.
                annotation.skipped_shapes.append("rotated video rectangle")
            box_xyxy = convert_xywh_to_xyxy(box_xywh)
            annotation.labels += [
                Label(f"{location}, frame {frame}", class_name, box_xyxy, (100, 100))
                for class_name in track.labels or [""]
            ]
    for annotation in annotations:
        if annotation.skipped_shapes:  # With only its other boxes, the frame would be incomplete.
            annotation.labels = []
    return annotations


def _interpolate_track(track: _Track, frame_count: int) -> Iterator[tuple[int, list[float]]]:
    """Yield each 1-based frame with its values. An enabled last keyframe lasts until the end."""
    keyframes = sorted(track.sequence, key=lambda keyframe: keyframe.frame)
    for start, end in zip_longest(keyframes, keyframes[1:]):
        end_frame = end.frame if end else frame_count + 1
        stop_frame = end_frame if start.enabled else start.frame + 1
        pairs = list(zip(start.values, (end or start).values, strict=True))
        for frame in range(start.frame, min(stop_frame, end_frame, frame_count + 1)):
            weight = (frame - start.frame) / (end_frame - start.frame)
            yield frame, [first + weight * (last - first) for first, last in pairs]
