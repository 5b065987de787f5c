"""Writes the procedural scene as a labelled dataset."""

from pathlib import Path

from surgsynth.core.size import Size
from surgsynth.core.types import Frame, Split
from surgsynth.data.procedural.scene import CLASS_NAMES, Scene
from surgsynth.io.annotations.writer import write_ultralytics
from surgsynth.io.image_writer import write_image
from surgsynth.utils.progress import track_progress

PATIENT_COUNT = 4


def create_patient_scene(seed: int, patient_index: int, size: Size) -> Scene:
    return Scene(PATIENT_COUNT * seed + patient_index, size)


def write_scene_dataset(
    directory: Path, size: Size, counts: dict[Split, int], seed: int = 0
) -> None:
    """Write a YOLO dataset of `PATIENT_COUNT` scenes. The splits cover disjoint time ranges."""
    scenes = [create_patient_scene(seed, index, size) for index in range(PATIENT_COUNT)]
    splits = [split for split, count in counts.items() for _ in range(count)]
    frames = []
    for index, split in enumerate(track_progress(splits, "Rendering")):
        rendered = scenes[index % len(scenes)].render_frame(seconds=0.9 * index)
        path = directory / f"images/{split}/{index:04d}.png"
        write_image(path, rendered.left)
        frames.append(Frame(path, size, split, boxes=rendered.boxes))
    write_ultralytics(directory, frames, CLASS_NAMES)
