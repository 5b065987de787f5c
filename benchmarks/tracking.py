"""The accuracy of tracking on exact motion, and its repeatability, speed and memory on a video."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Annotated, NamedTuple

import av
import numpy as np
from scipy.ndimage import binary_erosion
from typer import Argument

from benchmarks.measuring import print_table
from benchmarks.processes import run_command
from surgsynth import track
from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import CLASS_NAMES, Scene
from surgsynth.detection.network import DEFAULT_CONFIDENCE
from surgsynth.runtime.device import Runtime
from surgsynth.tracking.command import DEFAULT_CUTOFF, DEFAULT_MAX_GAP
from surgsynth.tracking.motion import measure_motion
from surgsynth.tracking.observations import OBSERVATION, FloatArray, Observations, Timeline
from surgsynth.tracking.tracks import Track, Tracker

SIZE = Size(640, 480)
BOX_SIZE = 48
FRAME_RATE = 30
SCENE_SECONDS = 20
SCENE_COUNT = 20
MISS_RATE = 0.1
FALSE_BOX_RATE = 0.1
REPEAT_COUNT = 10


class SceneScore(NamedTuple):
    path_errors: list[float]
    """For each tool, the relative error of its path length."""
    switch_count: int
    """How often a track moved to the other tool, or a tool changed tracks while in view."""
    crossing_count: int


def run_benchmark(
    video: Annotated[Path | None, Argument()] = None,
    runs: Annotated[list[Path] | None, Argument()] = None,
) -> None:
    """Score planted detections of the built-in scene, or track VIDEO with each of RUNS."""
    runtime = Runtime.create("cpu")
    if not (video and runs):
        print_table(runtime, _score_scenes())
        return
    with TemporaryDirectory() as directory:
        print_table(runtime, _compare_runs(video, runs, Path(directory)))
        print_table(runtime, _measure_commands(video, runs[0], Path(directory)))


def score_scene(seed: int, jitter: float, has_one_class: bool) -> SceneScore:
    """Track planted detections of the scene's two tools, as two classes or as one."""
    rng = np.random.default_rng(seed)
    times = np.arange(SCENE_SECONDS * FRAME_RATE) / FRAME_RATE
    times = (times + rng.uniform(0, 0.01, len(times)))[rng.random(len(times)) > 0.05]
    scene = Scene(seed, SIZE)
    tips = np.array([scene.compute_tip_positions(time) for time in times], np.float64)
    # The scene's tools stay on their own sides. Shift them to the middle, where their paths cross.
    tips[..., 0] += np.array([0.16, -0.16]) * SIZE.width
    is_visible = ((tips > 0) & (tips < SIZE)).all(2)
    observations = _plant_detections(rng, times, tips, is_visible, jitter)
    if has_one_class:
        observations["class_id"] = 0
    single_instance_classes = () if has_one_class else CLASS_NAMES
    options = DEFAULT_CONFIDENCE, DEFAULT_MAX_GAP, DEFAULT_CUTOFF
    tracker = Tracker(Timeline(times, SIZE), CLASS_NAMES, single_instance_classes, *options)
    return _score_tracks(tracker.build_tracks(observations), tips, is_visible)


def _plant_detections(
    rng: np.random.Generator,
    times: FloatArray,
    tips: FloatArray,
    is_visible: np.ndarray,
    jitter: float,
) -> Observations:
    """Add jitter, random misses, a gap of 8 frames every 100, and false boxes of any score."""
    is_missed = rng.random(is_visible.shape) < MISS_RATE
    is_missed |= (np.arange(len(times))[:, None] + rng.integers(100, size=2)) % 100 < 8
    # Motion before the first detection or after the last is unobservable, and a lone box looks like
    # a false one. So a tool's first and last 3 frames in view are never missed.
    is_missed &= binary_erosion(is_visible, np.ones((7, 1)))
    frames, class_ids = np.nonzero(is_visible & ~is_missed)
    centers = tips[frames, class_ids] + rng.normal(0, jitter, (len(frames), 2))
    false_frames, false_class_ids = np.nonzero(rng.random(is_visible.shape) < FALSE_BOX_RATE)
    centers = np.concatenate([centers, rng.uniform(0, SIZE, (len(false_frames), 2))])
    corners = np.clip(centers[:, None] + [[-BOX_SIZE / 2], [BOX_SIZE / 2]], 0, SIZE)
    observations = np.empty(len(centers), OBSERVATION)
    observations["time"] = times[np.concatenate([frames, false_frames])]
    observations["class_id"] = np.concatenate([class_ids, false_class_ids])
    observations["center"] = corners.mean(1)
    observations["size"] = corners[:, 1] - corners[:, 0]
    observations["score"] = rng.uniform(0.5, 0.95, len(centers))
    return observations[np.lexsort([-observations["score"], observations["time"]])]


def _score_tracks(tracks: Sequence[Track], tips: FloatArray, is_visible: np.ndarray) -> SceneScore:
    lengths = np.zeros(2)
    identities = np.full(is_visible.shape, -1)
    switch_count = 0
    for index, tool_track in enumerate(tracks):
        frames = tool_track.points["frame"]
        errors = np.linalg.norm(tips[frames] - tool_track.points["position"][:, None], axis=2)
        # Where the tips nearly coincide, a position does not tell which tool it belongs to.
        is_distinct = np.linalg.norm(tips[frames, 0] - tips[frames, 1], axis=1) > BOX_SIZE / 2
        tools = errors.argmin(1)[is_distinct]
        switch_count += int(np.count_nonzero(np.diff(tools)))
        identities[frames[is_distinct], tools] = index
        lengths[errors.mean(0).argmin()] += measure_motion(tool_track, [], 1, 1).path_length
    for tool_identities, visits in zip(identities.T, np.cumsum(~is_visible, 0).T, strict=True):
        is_tracked = tool_identities >= 0
        is_same_visit = np.diff(visits[is_tracked]) == 0
        switch_count += int(np.count_nonzero(np.diff(tool_identities[is_tracked])[is_same_visit]))
    is_step_visible = is_visible[1:] & is_visible[:-1]
    expected = (np.linalg.norm(np.diff(tips, axis=0), axis=2) * is_step_visible).sum(0)
    is_near = np.linalg.norm(tips[:, 0] - tips[:, 1], axis=1) < BOX_SIZE
    crossing_count = np.count_nonzero(is_near[1:] & ~is_near[:-1])
    return SceneScore((lengths / expected - 1).tolist(), switch_count, int(crossing_count))


def _score_scenes() -> list[list[str]]:
    rows = [["Classes", "Jitter px", "Median error", "Worst", "Within 3%", "Crossings", "Switches"]]
    for has_one_class, jitter in product((False, True), (1, 2)):
        scores = [score_scene(seed, jitter, has_one_class) for seed in range(SCENE_COUNT)]
        errors = np.abs([score.path_errors for score in scores])
        crossing_count = sum(score.crossing_count for score in scores)
        switch_count = sum(score.switch_count for score in scores)
        cells = [f"{jitter:g}", f"{np.median(errors):.1%}", f"{errors.max():.1%}"]
        cells.append(f"{np.count_nonzero(errors <= 0.03)} of {errors.size}")
        rows.append(["1" if has_one_class else "2", *cells, str(crossing_count), str(switch_count)])
    return rows


def _compare_runs(video: Path, runs: Sequence[Path], directory: Path) -> list[list[str]]:
    rows = [["Run", "Track", "Path px", "Movements", "LDLJ", "SPARC", "Frames/s"]]
    for index, run in enumerate(runs):
        start_time = perf_counter()
        result = track(run, video, directory / f"run{index}", device="cpu")
        rate = result.frames / (perf_counter() - start_time)
        for tool in result.tools:
            smoothness = tool.log_dimensionless_jerk, tool.spectral_arc_length
            cells = [f"{tool.path_length:.0f}", str(tool.movements)]
            cells += ["n/a" if value is None else f"{value:.2f}" for value in smoothness]
            rows.append([run.name, tool.track, *cells, f"{rate:.0f}"])
    return rows


def _measure_commands(video: Path, run: Path, directory: Path) -> list[list[str]]:
    """Time whole commands, with their imports, on `video` and on a longer repetition of it."""
    repeated = directory / "repeated.mp4"
    _repeat_video(video, repeated)
    rows = [["Overlay", "Frames", "Frames/s", "Peak GB"]]
    for index, (flags, path) in enumerate(product(([], ["--overlay"]), (video, repeated))):
        out = directory / f"command{index}"
        process = run_command("track", run, path, "--out", out, *flags, "--device=cpu")
        frame_count = process.result["frames"]
        rate = frame_count / process.seconds
        rows.append(
            ["yes" if flags else "no", str(frame_count), f"{rate:.0f}", f"{process.gigabytes:.2f}"]
        )
    return rows


def _repeat_video(video: Path, path: Path) -> None:
    playlist = path.with_suffix(".txt")
    link = path.with_name(f"source{video.suffix}")
    link.symlink_to(video.resolve())
    playlist.write_text(f"file {link.name}\n" * REPEAT_COUNT)
    with av.open(playlist, "r", "concat") as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
