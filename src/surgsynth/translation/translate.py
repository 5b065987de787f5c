"""The `surgsynth translate` command."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from surgsynth.core.stereo import parse_stereo_layout
from surgsynth.data.sharding import get_source_shard, stage_shared_directory
from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.io.image_input import ImageInput
from surgsynth.io.images import IMAGE_SUFFIXES
from surgsynth.io.video import VIDEO_SUFFIXES
from surgsynth.reports.result import Result
from surgsynth.runtime.device import Runtime, divide_threads
from surgsynth.translation.model import Translator
from surgsynth.translation.writer import SEPARATE, TranslationWriter, allocate_output_paths
from surgsynth.utils.concurrency import WORKER_COUNT
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)


@dataclass(frozen=True)
class TranslationResult(Result):
    """The result of `translate`.

    Attributes:
        out: The output file or directory.
        frames: The number of translated frames. A stereo pair counts as one.
        frames_per_second: The throughput, including decoding and encoding.
        undertrained: Whether the model has fewer steps than its method's minimum.
        notes: Warnings about the model.
    """

    out: Path
    frames: int
    frames_per_second: float
    undertrained: bool
    notes: list[str]

    def get_summary_parts(self) -> list[str]:
        """Return the frame count and throughput, and the warnings."""
        throughput = f"{self.frames} frames, {self.frames_per_second:.1f} a second"
        return [f"Translated {throughput}: {self.out}", *self.notes]


def translate(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    stereo: str | None = None,
    right: PathLike | None = None,
    right_offset: float = 0,
    swap_eyes: bool = False,
    out_stereo: str | None = None,
    reference: ImageInput | None = None,
    size: int | str | None = None,
    strength: float = 1,
    drop_audio: bool = False,
    device: str = "auto",
) -> TranslationResult:
    """Translate images and videos, and write them at their original size.

    Args:
        run: A translation run directory or model file.
        inputs: Videos, images, or directories of either.
        out: A new directory. For one input, it may be a new .png, .mp4, .mov or .mkv file.
        stereo: The stereo layout of `inputs`, such as "side-by-side". The default is their tag.
        right: A separate video, image or directory with the right view.
        right_offset: The time offset of `right`, in seconds.
        swap_eyes: Whether to swap the left and right views.
        out_stereo: The output's layout, "anaglyph" or "separate". The default is the input's.
        reference: A frame of surgery that sets the style. The default is the mean style.
        size: The network's input size: the longer side in pixels, or "WxH".
        strength: From 0, which keeps the input, to 1, the full translation.
        drop_audio: Whether to write videos without the input's sound.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The output's path, the frame count and the throughput.
    """
    stereo_options = StereoOptions.from_arguments(stereo, right, right_offset, swap_eyes)
    layout = parse_stereo_layout(out_stereo, "out_stereo", [SEPARATE]) if out_stereo else None
    runtime = Runtime.create_distributed(device)
    translator = Translator(run, runtime).with_options(
        reference=reference, size=size, strength=strength
    )
    source_set = find_sources(ensure_list(inputs), stereo_options).require_readable()
    writer = TranslationWriter(translator, layout, drop_audio)
    output_path = Path(out)
    start_time = time.monotonic()
    with divide_threads(WORKER_COUNT):
        if output_path.suffix.lower() not in (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES):
            with stage_shared_directory(output_path, runtime) as staging_directory:
                output_paths = allocate_output_paths(source_set.sources, staging_directory)
                for source in get_source_shard(source_set.sources, runtime):
                    writer.write_source(source, output_paths)
        elif runtime.is_main_process:
            writer.write_file(source_set.sources, output_path)
    for warning in dict.fromkeys(runtime.all_gather(source_set.collect_warnings())):
        logger.warning(warning)
    frame_count = sum(runtime.all_gather([writer.frame_count]))
    return TranslationResult(
        out=output_path,
        frames=frame_count,
        frames_per_second=frame_count / (time.monotonic() - start_time),
        undertrained=translator.header.undertrained,
        notes=translator.header.get_warnings(),
    )
