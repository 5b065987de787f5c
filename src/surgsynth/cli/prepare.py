"""`surgsynth prepare`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import surgsynth
from surgsynth.cli.options import KeepText, Out, Right, RightOffset, Seed, Stereo, SwapEyes
from surgsynth.reports.result import Result


def prepare_dataset(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT", help="Videos, image directories or labelled datasets."),
    ],
    out: Out,
    size: Annotated[
        str | None,
        Option(metavar="N|WxH", help="Longer side, or both, per view. By default unchanged."),
    ] = None,
    every: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Sampling interval for video. 1, unless --count is given."),
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", help="Keep about N frames, spread over the inputs.")
    ] = None,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Keep low-quality and duplicate frames, and black borders.")
    ] = False,
    keep_text: KeepText = False,
    stereo: Stereo = None,
    right: Right = None,
    right_offset: RightOffset = 0,
    swap_eyes: SwapEyes = False,
    out_stereo: Annotated[
        str | None,
        Option(metavar="LAYOUT", help="Pack both views into one image, or as an anaglyph."),
    ] = None,
    crop: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="Crop to this region, in pixels or per cent.")
    ] = None,
    mask: Annotated[
        list[str] | None, Option(metavar="X,Y,W,H", help="Black out a region. May be repeated.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="[VIDEO@]START-END", help="Skip a time range. May be repeated."),
    ] = None,
    crops: Annotated[int, Option(metavar="N", help="Write N random crops of each frame.")] = 0,
    crop_scale: Annotated[
        float, Option(metavar="RATIO", help="Size of a random crop, relative to the frame.")
    ] = 0.8,
    cases: Annotated[
        Path | None, Option(metavar="TABLE", help="A CSV with the columns file and case.")
    ] = None,
    subfolders: Annotated[
        str, Option(metavar="cases|classes", help="What an input's subdirectories represent.")
    ] = "cases",
    split: Annotated[
        str, Option(metavar="TRAIN,VAL,TEST", help="Relative sizes of the splits.")
    ] = "70,15,15",
    classes: Annotated[
        str, Option(metavar="NAMES", help="Comma-separated names of the classes to be labelled.")
    ] = "",
    export: Annotated[
        list[str] | None, Option(metavar="coco|voc", help="Also write the labels in this format.")
    ] = None,
    seed: Seed = 0,
) -> Result:
    """Extract, filter and split frames into a dataset. This is not anonymisation."""
    return surgsynth.prepare(
        inputs,
        out,
        size=size,
        every=every,
        count=count,
        keep_all=keep_all,
        keep_text=keep_text,
        stereo=stereo,
        right=right,
        right_offset=right_offset,
        swap_eyes=swap_eyes,
        out_stereo=out_stereo,
        crop=crop,
        mask=mask or (),
        exclude=exclude or (),
        crops=crops,
        crop_scale=crop_scale,
        cases=cases,
        subfolders=subfolders,
        split=split,
        classes=classes,
        export=export or (),
        seed=seed,
    )
