"""The translation pipeline: from phantom video to translated stereo video and a reader study."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from surgsynth.core.stereo import SIDE_BY_SIDE, View
from surgsynth.data.procedural.dataset import create_patient_scene
from surgsynth.data.procedural.scene import Scene
from surgsynth.demo_pipeline.context import VIDEO_SIZE, DemoContext, create_grid_image, log_stage
from surgsynth.io.video.reader import VideoReader
from surgsynth.io.video.writer import write_video
from surgsynth.reports.html import Section
from surgsynth.study.create import create_study
from surgsynth.translation.evaluate.command import evaluate_translation
from surgsynth.translation.train import train_translation
from surgsynth.translation.translate import translate

TRANSLATOR_BUDGET_RATIO = 0.5
TRAINING_TIMESTAMPS = [0.7 * index for index in range(32)]
TEST_TIMESTAMPS = [30 + index / 12 for index in range(24)]


def run_translation_pipeline(context: DemoContext, final_directory: Path) -> list[Section]:
    """Return report sections. `context.directory` is later renamed to `final_directory`."""
    training_video = context.directory / "phantom.mp4"
    test_video = context.directory / "practice.mp4"
    translated_video = context.directory / "translated.mp4"
    real = context.dataset_directory
    scene = create_patient_scene(context.seed, 0, VIDEO_SIZE)
    _write_phantom_video(training_video, scene, TRAINING_TIMESTAMPS)
    _write_phantom_video(test_video, scene, TEST_TIMESTAMPS)
    train = partial(train_translation, training_video, real)
    run = context.train_model(train, "translation", "translator", TRANSLATOR_BUDGET_RATIO).run
    with log_stage("Translating a clip and creating a reader study"):
        translate(run, test_video, translated_video, device=context.device)
        result = evaluate_translation(run, test_video, real=real, frames=12, device=context.device)
        sources = {"translated": translated_video, "untouched": test_video}
        study_directory = context.directory / "study"
        create_study(sources, study_directory, protocol="stereo", readers=1, seed=context.seed)

    views = [
        view.image
        for path in (test_video, translated_video)
        for view in next(VideoReader(path).iter_frames()).load_views()
    ]
    return [
        Section(
            "From a phantom to surgery, in stereo",
            "The translator was trained on phantom.mp4 and the frames above, and then translated "
            "practice.mp4 to translated.mp4. A structure score of 1 means that no shape moved. For "
            "the other metrics, lower is better.",
            result.get_table(),
            [create_grid_image(views, "Both views of the phantom, and of its translation")],
        ),
        Section(
            "Next steps",
            "Watch the translation live, or rate both clips in a blinded reader study, which has "
            "no answers yet.",
            notes=[
                f"surgsynth live {final_directory / run.name} {final_directory / test_video.name}",
                f"surgsynth study serve {final_directory / 'study'}",
                f"surgsynth study report {final_directory / 'study'}",
            ],
        ),
    ]


def _write_phantom_video(path: Path, scene: Scene, timestamps: Sequence[float]) -> None:
    def render_views(timestamp: float) -> list[View]:
        frame = scene.render_frame(timestamp, "phantom")
        return [View(frame.left), View(frame.right)]

    frames = ((timestamp - timestamps[0], render_views(timestamp)) for timestamp in timestamps)
    write_video(path, frames, SIDE_BY_SIDE, is_output=False)
