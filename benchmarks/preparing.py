"""The time and memory of `prepare`, compared with only decoding the same file."""

import shutil
import statistics
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

from benchmarks.processes import run_command, run_python
from surgsynth.core.geometry import resize_image
from surgsynth.core.size import Size
from surgsynth.io.video.reader import VideoReader
from surgsynth.reports.result import format_table

FULL_HD = Size(1920, 1080)
FRAME_RATE = 30
DECODE_SCRIPT = """
import av, sys
with av.open(sys.argv[1]) as container:
    container.streams.video[0].codec_context.thread_type = "AUTO"
    print(sum(1 for _ in container.decode(video=0)))
"""


def run_benchmark(
    video: Path, minutes: str = "1,60", preset: str = "veryfast", rounds: int = 3
) -> None:
    """Upscale VIDEO to 1080p H.264, loop it to each duration, and prepare one frame per second.

    --preset is x264's. ultrafast is the worst case: it decodes fastest, and has no B-frames.
    """
    rows = [["Minutes", "Mbit/s", "Frames", "Decode s", "prepare s", "Ratio", "Peak GB"]]
    with TemporaryDirectory() as directory:
        clip = Path(directory, "clip.mp4")
        looped = Path(directory, "looped.mp4")
        dataset = Path(directory, "out")
        upscale_video(video, clip, preset)
        for duration in map(float, minutes.split(",")):
            loop_video(clip, looped, round(60 * FRAME_RATE * duration))
            decode_runs = []
            prepare_runs = []
            for _ in range(rounds):
                decode_runs.append(run_python("-c", DECODE_SCRIPT, looped))
                prepare_runs.append(run_command("prepare", looped, "--out", dataset))
                shutil.rmtree(dataset)
            decode_seconds = statistics.median(run.seconds for run in decode_runs)
            prepare_seconds = statistics.median(run.seconds for run in prepare_runs)
            result = prepare_runs[0].result
            frame_count = result["kept"] + sum(result["dropped"].values())
            bitrate = 8e-6 * looped.stat().st_size / (60 * duration)
            peak_memory = max(run.gigabytes for run in prepare_runs)
            metrics = decode_seconds, prepare_seconds, prepare_seconds / decode_seconds, peak_memory
            rows.append([f"{duration:g}", f"{bitrate:.1f}", str(frame_count)])
            rows[-1] += [f"{metric:.2f}" for metric in metrics]
    print(format_table(rows))


def upscale_video(video: Path, clip: Path, preset: str) -> None:
    """Add sensor noise, which upscaled video lacks and which dominates PNG encoding time."""
    noise_fields = np.random.default_rng(0).normal(0.5, 2, (7, FULL_HD.height, FULL_HD.width, 1))
    frames = islice(VideoReader(video).iter_frames(), 20 * FRAME_RATE)
    with av.open(clip, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": preset})
        encoder = stream.codec_context
        encoder.width, encoder.height = FULL_HD
        encoder.bit_rate = 8_000_000
        for frame, noise in zip(frames, cycle(noise_fields.astype(np.float32))):
            image = (resize_image(frame.load_images()[0], FULL_HD) + noise).clip(0, 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image.astype(np.uint8))))
        container.mux(stream.encode(None))


def loop_video(clip: Path, looped: Path, frame_count: int) -> None:
    with av.open(clip) as source, av.open(looped, "w") as container:
        input_stream = source.streams.video[0]
        stream = container.add_stream_from_template(input_stream)
        packets = [packet for packet in source.demux(input_stream) if packet.size]
        for index, packet in enumerate(islice(cycle(packets), frame_count)):
            offset = index // len(packets) * (input_stream.duration or 0)
            copy = av.Packet(bytes(packet))
            copy.stream = stream
            copy.time_base = packet.time_base
            copy.pts = (packet.pts or 0) + offset
            copy.dts = (packet.dts or 0) + offset
            copy.is_keyframe = packet.is_keyframe
            copy.duration = packet.duration
            container.mux(copy)
