"""Translation throughput on full-HD stereo: in memory (no PyAV, no download), and file to file."""

import subprocess
import sys
import time
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import measure_call_rates, print_table
from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.core.stereo import SIDE_BY_SIDE, View
from surgsynth.data.procedural.scene import Scene
from surgsynth.models.model import write_model
from surgsynth.models.registry import get_method
from surgsynth.models.spec import ModelHeader, ModelSpec
from surgsynth.runtime.device import Runtime
from surgsynth.translation.model import Translator, minimize_latency

FULL_HD = Size(1920, 1080)
INPUT_SIZE = Size(512, 288)
NETWORK_SIZES = (512, 384, 256)
FRAME_COUNT = 300
FRAME_RATE = 25


def run_benchmark(device: str = "auto", run: Path | None = None, video: Path | None = None) -> None:
    """Time `fast` and the generator of Engelhardt et al., with random weights.

    With a trained --run and a side-by-side --video, also time the whole `translate` command,
    start-up included, on 300 frames of that video with each view upsampled to full HD.
    """
    runtime = Runtime.create(device)
    frame = Scene(0, INPUT_SIZE).render_frame(2, "phantom")
    views = [resize_image(view, FULL_HD) for view in (frame.left, frame.right)]
    with TemporaryDirectory() as directory:
        fast = _create_untrained_translator("fast", Path(directory), runtime)
        cross_domain = _create_untrained_translator("cross-domain", Path(directory), runtime)
        with minimize_latency() as translate:
            rates = measure_call_rates({"fast at 512": lambda: translate(fast, views)})
        rates |= measure_call_rates(
            {"cross-domain at 512": lambda: cross_domain.translate_pair(*views)}
        )
        if run and video:
            source = write_full_hd_video(video, Path(directory))
            for size in NETWORK_SIZES:
                seconds = _time_command(run, source, size, device)
                rates[f"translate --size {size}, whole command"] = FRAME_COUNT / seconds
    rows = [[name, f"{rate:.1f}", f"{1000 / rate:.0f}"] for name, rate in rates.items()]
    print_table(runtime, [["2 x 1920x1080", "Pairs/s", "ms a pair"], *rows])


def _time_command(run: Path, source: Path, size: int, device: str) -> float:
    options = [f"--out={source.with_stem(f'out_{size}')}", f"--size={size}", f"--device={device}"]
    start_time = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "surgsynth", "translate", run, source, *options], check=True
    )
    return time.perf_counter() - start_time


def _create_untrained_translator(name: str, directory: Path, runtime: Runtime) -> Translator:
    method = get_method("translation", name)
    config = method.config_class()
    spec = ModelSpec(
        task=method.task, method=name, size=INPUT_SIZE, seed=0, config=config.model_dump()
    )
    network = method.network_class(spec, config)
    write_model(directory / name, network, ModelHeader(spec=spec, step=0))
    return Translator(directory / name, runtime)


def write_full_hd_video(video: Path, directory: Path) -> Path:
    """Loop a side-by-side video to `FRAME_COUNT` frames of full-HD views. Return the new path."""
    from surgsynth.io.video.reader import VideoReader
    from surgsynth.io.video.writer import write_video

    loop = chain.from_iterable(
        map(VideoReader.iter_frames, repeat(VideoReader(video, SIDE_BY_SIDE)))
    )
    frames = (
        (index / FRAME_RATE, [View(resize_image(image, FULL_HD)) for image in frame.load_images()])
        for index, frame in enumerate(islice(loop, FRAME_COUNT))
    )
    write_video(directory / "in.mp4", frames, SIDE_BY_SIDE)
    return directory / "in.mp4"
