"""Commands that train, run and evaluate phantom-to-surgery translators."""

import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import surgsynth
from surgsynth.cli.options import (
    Config,
    Device,
    Host,
    Inputs,
    KeepText,
    Minutes,
    Model,
    Port,
    Report,
    Right,
    RightOffset,
    RunOut,
    Seed,
    StartFrom,
    Steps,
    Stereo,
    SwapEyes,
    TrainingSize,
)
from surgsynth.reports.result import Result

Reference = Annotated[
    Path | None, Option(metavar="FRAME", help="A surgical frame to use as the style reference.")
]
Strength = Annotated[
    float, Option(metavar="0..1", help="0 is the input, and 1 the full translation.")
]
Masks = Annotated[
    Path | None,
    Option(
        metavar="DIR", help="PNG masks of the instruments: IMAGE.png, or VIDEO_N.png for frame N."
    ),
]
InputSize = Annotated[
    str | None,
    Option(metavar="N|WxH", help="The network's input size. By default the training size."),
]


def train_translation(
    source: Annotated[Path, Argument(help="Source domain: a video or directory of the phantom.")],
    target: Annotated[
        list[Path], Argument(help="Target domain: videos or directories of surgery.")
    ],
    out: RunOut,
    method: Annotated[
        str,
        Option(
            metavar="fast|cross-domain|cyclegan",
            help="fast: residual U-Net. cross-domain: the stereo CycleGAN of Engelhardt et al. "
            "cyclegan: their per-view baseline.",
        ),
    ] = "fast",
    stereo: Stereo = None,
    right: Right = None,
    right_offset: RightOffset = 0,
    swap_eyes: SwapEyes = False,
    target_stereo: Annotated[
        str | None,
        Option(metavar="LAYOUT", help="TARGET's layout. By default SOURCE's if their sizes match."),
    ] = None,
    mono_source: Annotated[
        Path | None, Option(metavar="PATH", help="Additional source frames, for the mono stage.")
    ] = None,
    mono_target: Annotated[
        Path | None, Option(metavar="PATH", help="Additional target frames, for the mono stage.")
    ] = None,
    masks: Masks = None,
    start_from: StartFrom = None,
    size: TrainingSize = None,
    keep_text: KeepText = False,
    minutes: Minutes = None,
    steps: Steps = None,
    config: Config = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> Result:
    """Train an unpaired image-to-image translator from SOURCE to TARGET."""
    started = time.monotonic()  # the import of PyTorch counts against --minutes
    return surgsynth.train_translation(
        source,
        target,
        out,
        method=method,
        stereo=stereo,
        right=right,
        right_offset=right_offset,
        swap_eyes=swap_eyes,
        target_stereo=target_stereo,
        mono_source=mono_source,
        mono_target=mono_target,
        masks=masks,
        start_from=start_from,
        size=size,
        keep_text=keep_text,
        minutes=minutes,
        steps=steps,
        config=config,
        seed=seed,
        device=device,
        started=started,
    )


def translate_files(
    run: Model,
    inputs: Inputs,
    out: Annotated[Path, Option(metavar="PATH", help="A new video or PNG, or a new directory.")],
    stereo: Stereo = None,
    right: Right = None,
    right_offset: RightOffset = 0,
    swap_eyes: SwapEyes = False,
    out_stereo: Annotated[
        str | None,
        Option(metavar="LAYOUT", help="As --stereo, or anaglyph or separate. By default INPUT's."),
    ] = None,
    reference: Reference = None,
    size: InputSize = None,
    strength: Strength = 1,
    drop_audio: Annotated[
        bool, Option("--drop-audio", help="Write videos without the input's sound.")
    ] = False,
    device: Device = "auto",
) -> Result:
    """Translate phantom images or video. The output has the resolution of the input."""
    return surgsynth.translate(
        run,
        inputs,
        out,
        stereo=stereo,
        right=right,
        right_offset=right_offset,
        swap_eyes=swap_eyes,
        out_stereo=out_stereo,
        reference=reference,
        size=size,
        strength=strength,
        drop_audio=drop_audio,
        device=device,
    )


def serve_live(
    run: Model,
    source: Annotated[
        str, Argument(metavar="INPUT", help="A camera index, a stream URL or a video file.")
    ],
    stereo: Stereo = None,
    right: Annotated[str | None, Option(metavar="INPUT", help="The right view's source.")] = None,
    right_offset: RightOffset = 0,
    swap_eyes: SwapEyes = False,
    capture: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An FFmpeg option, such as video_size=1920x1080."),
    ] = None,
    reference: Annotated[
        list[Path] | None,
        Option(metavar="FRAME", help="A surgical frame that sets a look. Repeat it for several."),
    ] = None,
    size: InputSize = None,
    strength: Strength = 1,
    out: Annotated[
        Path, Option(metavar="DIR", help="Where the page saves snapshots and recordings.")
    ] = Path("recordings"),
    host: Host = "127.0.0.1",
    port: Port = 8600,
    device: Device = "auto",
) -> AbstractContextManager[object]:
    """Translate a camera, stream or video in real time. Serves a local page until Ctrl-C."""
    if not all("=" in option for option in capture or ()):
        raise BadParameter("expected NAME=VALUE.", param_hint="--capture")
    return surgsynth.live(
        run,
        source,
        stereo=stereo,
        right=right,
        right_offset=right_offset,
        swap_eyes=swap_eyes,
        capture=dict(option.split("=", 1) for option in capture or ()),
        reference=reference,
        size=size,
        strength=strength,
        out=out,
        host=host,
        port=port,
        device=device,
    )


def evaluate_translation(
    run: Model,
    inputs: Inputs,
    real: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Reference frames for realism. By default the run's TARGET."),
    ] = None,
    real_stereo: Annotated[
        str | None, Option(metavar="LAYOUT", help="The layout of --real.")
    ] = None,
    stereo: Stereo = None,
    right: Right = None,
    right_offset: RightOffset = 0,
    swap_eyes: SwapEyes = False,
    reference: Reference = None,
    size: InputSize = None,
    strength: Strength = 1,
    masks: Masks = None,
    detector: Annotated[
        Path | None,
        Option(metavar="RUN", help="A detector, to measure its recall before and after."),
    ] = None,
    frames: Annotated[int, Option(metavar="N", help="Number of frames to evaluate.")] = 100,
    out: Report = None,
    device: Device = "auto",
) -> Result:
    """Compute realism, stereo consistency, flicker and structure metrics, with two controls."""
    return surgsynth.evaluate_translation(
        run,
        inputs,
        real=real,
        real_stereo=real_stereo,
        stereo=stereo,
        right=right,
        right_offset=right_offset,
        swap_eyes=swap_eyes,
        reference=reference,
        size=size,
        strength=strength,
        masks=masks,
        detector=detector,
        frames=frames,
        out=out,
        device=device,
    )
