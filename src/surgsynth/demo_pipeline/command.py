"""Runs the detection and translation pipelines on the procedural scene, and writes one report."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surgsynth.core.types import Split
from surgsynth.data.procedural.dataset import create_patient_scene, write_scene_dataset
from surgsynth.demo_pipeline.context import (
    DATASET_SIZE,
    VIDEO_SIZE,
    DemoContext,
    create_grid_image,
    log_stage,
)
from surgsynth.demo_pipeline.detection import run_detection_pipeline
from surgsynth.demo_pipeline.translation import run_translation_pipeline
from surgsynth.reports.html import Section, write_report
from surgsynth.reports.result import Result, Table
from surgsynth.reports.visualization import draw_detections
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.evaluate.results import ImageEvaluation
from surgsynth.training.budget import Budget
from surgsynth.utils.filesystem import PathLike, stage_directory
from surgsynth.utils.seeds import check_seed

FRAME_COUNTS: dict[Split, int] = {"train": 160, "val": 24, "test": 64}


@dataclass(frozen=True)
class DemoResult(Result):
    """The result of `demo`.

    Attributes:
        report: The HTML report.
        evaluation: The metrics of the generated frames, as `evaluate_images` returns them.
    """

    report: Path
    evaluation: ImageEvaluation

    def get_summary_parts(self) -> list[str | Table]:
        """Return the generator's metrics and the report's path."""
        return [self.evaluation.get_table(), f"Open {self.report}"]


def demo(out: PathLike, *, minutes: float = 2, seed: int = 0, device: str = "auto") -> DemoResult:
    """Run the whole pipeline on the built-in procedural scene.

    Args:
        out: A new or empty directory for the datasets, runs and report.
        minutes: The generator's training budget. The demo takes about twice as long. A model that
            does not reach its method's minimum step count in time is retrained for that count.
        seed: The random seed of the scene and of every model.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The report's path and the generator's metrics.
    """
    check_seed(seed)
    Budget(minutes)  # validates `minutes` before any work starts
    Runtime.create(device)  # logs any device warning before the stages suppress it
    output_directory = Path(out)
    with stage_directory(output_directory) as staging_directory:
        context = DemoContext(staging_directory, minutes, seed, device)
        with log_stage("Rendering the built-in scene"):
            write_scene_dataset(context.dataset_directory, DATASET_SIZE, FRAME_COUNTS, seed)
        evaluation, detection_sections = run_detection_pipeline(context)
        translation_sections = run_translation_pipeline(context, output_directory)
        sections = [_build_scene_section(seed), *detection_sections, *translation_sections]
        write_report(staging_directory / "report.html", "surgsynth demo", sections)
    return DemoResult(output_directory / "report.html", evaluation)


def _build_scene_section(seed: int) -> Section:
    scene = create_patient_scene(seed, 0, VIDEO_SIZE)
    timestamp = next(
        seconds for seconds in range(20) if len(scene.render_frame(seconds).boxes) == 2
    )
    frame = scene.render_frame(timestamp)
    disparity = (frame.disparity / frame.disparity.max() * 255).astype(np.uint8)
    images = [
        draw_detections(frame.left, [], [], frame.boxes),
        frame.right,
        np.dstack(3 * [disparity]),
        scene.render_frame(timestamp, "phantom").left,
    ]
    caption = "The left view with its tip boxes, the right view, disparity, and the phantom"
    return Section(
        "The scene",
        "Every frame here is rendered: its boxes and disparity are exact, and it shows no patient.",
        images=[create_grid_image(images, caption)],
    )
