"""The detection pipeline: from video to real frames, synthetic frames and a detector."""

from functools import partial
from pathlib import Path

from surgsynth.curation.prepare import prepare
from surgsynth.data.dataset import open_dataset
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.procedural.video import write_scene_video
from surgsynth.demo_pipeline.context import (
    DATASET_SIZE,
    VIDEO_SIZE,
    DemoContext,
    create_grid_image,
    log_stage,
)
from surgsynth.detection.augment.command import augment
from surgsynth.detection.evaluate import evaluate_detection
from surgsynth.detection.model import Detector
from surgsynth.detection.train import train_detection
from surgsynth.errors import format_counts
from surgsynth.models.run_directory import RunDirectory
from surgsynth.reports.html import ReportImage, Section
from surgsynth.reports.visualization import draw_labels
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.evaluate.command import evaluate_images
from surgsynth.synthesis.evaluate.report import build_distance_section, build_grid_image
from surgsynth.synthesis.evaluate.results import ImageEvaluation
from surgsynth.synthesis.generate import generate
from surgsynth.synthesis.train import train_synthesis
from surgsynth.training.launch import TrainingResult

SAMPLE_COUNT = 64
PREVIEW_COUNT = 8
DETECTOR_BUDGET_RATIO = 0.25
AUGMENT_BUDGET_RATIO = 0.4


def run_detection_pipeline(context: DemoContext) -> tuple[ImageEvaluation, list[Section]]:
    data = context.dataset_directory
    generated = context.directory / "synthetic"
    seed = context.seed
    device = context.device
    with log_stage("Extracting frames from a video"):
        curation_section = _run_curation(context)
    train_generator = partial(train_synthesis, data, condition="boxes")
    generator = context.train_model(train_generator, "synthesis", "run", 1)
    with log_stage("Generating and evaluating frames"):
        generate(generator.run, generated, count=SAMPLE_COUNT, seed=seed, device=device)
        evaluation = evaluate_images(data, generated, seed=seed, device=device)
    train_detector = partial(train_detection, data)
    detector = context.train_model(train_detector, "detection", "detector", DETECTOR_BUDGET_RATIO)
    with log_stage("Augmenting the dataset"):
        out = context.directory / "augmented"
        minutes = AUGMENT_BUDGET_RATIO * context.minutes
        augmentation = augment(data, out, minutes=minutes, seed=seed, device=device)
    with log_stage("Evaluating the detector"):
        previews = [
            build_grid_image(open_dataset(generated).frames, DATASET_SIZE, "Synthetic frames"),
            build_grid_image(
                open_dataset(data).split("test"), DATASET_SIZE, "Rendered test frames"
            ),
        ]
        synthetic_sets = {"Generated": generated, "Copy-paste augmented": augmentation.synthetic}
        return evaluation, [
            curation_section,
            _build_training_section(generator),
            build_distance_section(evaluation, previews),
            _build_detection_section(detector.model, data, device),
            _build_label_section(detector.model, synthetic_sets, device),
        ]


def _run_curation(context: DemoContext) -> Section:
    video = context.directory / "recording.mp4"
    write_scene_video(video, VIDEO_SIZE, context.seed)
    result = prepare(video, context.directory / "prepared", seed=context.seed)
    text = (
        "recording.mp4 is in stereo, with black borders, defocus, smoke and frozen frames. "
        f"prepare kept {result.kept} pairs, and dropped {format_counts(result.dropped)}. "
        "prepared/report.html shows them all."
    )
    preview = build_grid_image(
        open_dataset(result.out).frames, DATASET_SIZE, "Left views of the kept pairs"
    )
    return Section("From video to frames", text, images=[preview])


def _build_training_section(result: TrainingResult) -> Section:
    text = (
        f"{result.steps} steps in {result.minutes:.1f} minutes, on frames with and without "
        f"tools. Novelty is {result.figures['novelty']:.2f}: at 1, samples are as far from "
        "the training frames as those are from each other."
    )
    curves = RunDirectory(result.run).curves_path.read_bytes()
    image = ReportImage(curves, "Losses and validation metrics")
    return Section("Training a generator", text, images=[image])


def _build_detection_section(model: Path, data: Path, device: str) -> Section:
    result = evaluate_detection(model, data, device=device)
    detector = Detector(model, Runtime.create(device))
    images = load_frames(open_dataset(data).split("test")[:PREVIEW_COUNT], VIDEO_SIZE)
    overlays = [detections.plot() for detections in detector.predict(list(images))]
    preview = create_grid_image(overlays, "Detections on test frames")
    return Section("Detecting tool tips", result.describe_tips(), result.get_table(), [preview])


def _build_label_section(model: Path, synthetic_sets: dict[str, Path], device: str) -> Section:
    rows = [["Frames", "mAP@0.5 against their own labels"]]
    previews = []
    for name, directory in synthetic_sets.items():
        dataset = open_dataset(directory)
        frames = dataset.frames[:PREVIEW_COUNT]
        overlays = [
            draw_labels(image, frame.boxes or (), dataset.classes)
            for frame, image in zip(frames, load_frames(frames, VIDEO_SIZE), strict=True)
        ]
        rows.append([name, f"{evaluate_detection(model, directory, device=device).map50:.2f}"])
        previews.append(create_grid_image(overlays, name))
    text = (
        "Both kinds of synthetic frame come with boxes. The detector above was trained on neither, "
        "so its mAP indicates how accurate the boxes are. augmented/report.html has the ablation."
    )
    return Section("Labelled synthetic frames", text, rows, previews)
