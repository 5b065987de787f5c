"""`surgsynth generate`."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from surgsynth.core.size import Size
from surgsynth.core.types import Frame
from surgsynth.data.sharding import stage_shared_directory
from surgsynth.io.annotations.writer import write_ultralytics
from surgsynth.io.image_writer import write_image
from surgsynth.io.images import read_image
from surgsynth.io.manifest import MANIFEST_FILE, Manifest, ManifestEntry
from surgsynth.models.run_directory import RunDirectory
from surgsynth.models.spec import ModelHeader
from surgsynth.reports.result import Result
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.copy_filter import create_copy_finder, find_reference_frames
from surgsynth.synthesis.model import UNMASKED_TEXT_WARNING, ImageGenerator
from surgsynth.synthesis.results import MAX_GRID_IMAGES, GeneratedImage, encode_image_grid
from surgsynth.synthesis.sampler import Sampler
from surgsynth.utils.filesystem import PathLike, write_atomically
from surgsynth.utils.sequences import ensure_list

CONTACT_SHEET_FILE = "contact_sheet.png"
CURVES_FILE = "training_curves.png"


@dataclass(frozen=True)
class GenerationResult(Result):
    """The result of `generate`.

    Attributes:
        out: The output directory.
        count: The number of frames that were written.
        size: Their size in pixels.
        model: The digest of the model.
        contact_sheet: A grid of the first 64 frames.
        withheld: The number of near copies of training frames that were rejected.
        checked: Whether every sample was compared with every training frame.
        text_masked: Whether burned-in text was masked in the model's training frames.
        undertrained: Whether the model has fewer steps than its method's minimum.
        notes: Warnings about the model.
    """

    out: Path
    count: int
    size: Size
    model: str
    contact_sheet: Path
    withheld: int
    checked: bool
    text_masked: bool
    undertrained: bool
    notes: list[str]

    def get_summary_parts(self) -> list[str]:
        """Return the output paths, the outcome of the copy check, and the warnings."""
        copy_check = "They were not checked for near copies, so treat them as patient data."
        if self.checked:
            copy_check = f"Withheld {self.withheld} near copies of training frames."
        written = f"Wrote {self.count} synthetic frames to {self.out / 'images'}."
        return [f"{written} {copy_check} See {self.contact_sheet}", *self.notes]


class GeneratedManifest(Manifest):
    """Adds the model's properties. Each frame's `origin` records the copy check."""

    text_masked: bool = False
    undertrained: bool = False


def generate(
    run: PathLike,
    out: PathLike,
    *,
    count: int | None = None,
    seed: int = 0,
    seeds: Sequence[int] | str | None = None,
    category: str | None = None,
    layouts: PathLike | None = None,
    truncation: float = 1.0,
    real: PathLike | Sequence[PathLike] = (),
    keep_copies: bool = False,
    device: str = "auto",
) -> GenerationResult:
    """Write synthetic frames to `out/images`, and their boxes, if any, to `out/labels`.

    Near copies of training frames are withheld and replaced, with at most 8 attempts for each
    frame. For arrays instead of files, use `load_model(run).generate`.

    Args:
        run: A synthesis run directory or model file.
        out: A new or empty directory. Nothing is written to it if this raises.
        count: The number of frames, from 1 to 1,000,000. It defaults to the number of `layouts`,
            or else to 100.
        seed: Selects a set of frames. Sets with different seeds share no frame.
        seeds: The seeds of individual frames, instead of `count` and `seed`: integers, or text such
            as "3,17,40-45". Near copies among them are not replaced.
        category: The class of every frame. By default, classes have their training frequencies.
        layouts: A labelled dataset or a directory of YOLO label files, whose boxes are used in
            turn. By default, a box-conditioned model jitters its stored training layouts.
        truncation: From 0 to 2. Below 1, it trades diversity for fidelity.
        real: The locations of the training frames, if they or the model have moved.
        keep_copies: Whether to skip the copy check. Treat such frames as patient data.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns:
        The output paths, and the numbers of written and withheld frames.

    Raises:
        ParameterError: An argument is invalid, or needs conditioning that the model lacks.
        DataError: A training frame is missing, so the copy check cannot run.
        TrainingError: Every sample was a near copy.
    """
    runtime = Runtime.create_distributed(device)
    generator = ImageGenerator(run, runtime)
    header = generator.header
    sampler = Sampler(generator, count, seed, seeds, category, layouts, truncation)
    references = None if keep_copies else find_reference_frames(run, header, ensure_list(real))
    with stage_shared_directory(Path(out), runtime) as directory:
        finder = create_copy_finder(references, header) if references else None
        write_sample = partial(_write_sample, directory, header, header.get_output_flags())
        frames, rejected_count = sampler.map_samples(write_sample, finder)
        if runtime.is_main_process:
            _write_metadata(directory, frames, RunDirectory(run), header)
    return GenerationResult(
        out=Path(out),
        count=len(frames),
        size=header.spec.size,
        model=header.digest,
        contact_sheet=Path(out) / CONTACT_SHEET_FILE,
        withheld=rejected_count,
        checked=not keep_copies,
        text_masked=header.text_masked,
        undertrained=header.undertrained,
        notes=header.get_warnings() + ([] if header.text_masked else [UNMASKED_TEXT_WARNING]),
    )


def _write_sample(
    directory: Path, header: ModelHeader, model_flags: dict[str, bool], sample: GeneratedImage
) -> Frame:
    path = directory / f"images/{sample.seed:06d}.png"
    write_image(path, sample.image, sample.origin, sample.category, model_flags)
    return Frame(
        path, header.spec.size, boxes=sample.boxes, category=sample.category, origin=sample.origin
    )


def _write_metadata(
    directory: Path, frames: Sequence[Frame], run: RunDirectory, header: ModelHeader
) -> None:
    """Write the contact sheet, the labels, the training curves and the manifest."""
    images = [read_image(frame.path) for frame in frames[:MAX_GRID_IMAGES]]
    origins = [frame.origin for frame in frames[:MAX_GRID_IMAGES] if frame.origin]
    contact_sheet = encode_image_grid(images, origins, header.get_output_flags())
    (directory / CONTACT_SHEET_FILE).write_bytes(contact_sheet)
    if header.spec.box_classes:
        write_ultralytics(directory, frames, header.spec.box_classes)
    if run.curves_path.is_file():  # for the report of `evaluate_images`
        shutil.copyfile(run.curves_path, directory / CURVES_FILE)
    entries = [
        ManifestEntry(
            file=f"images/{frame.path.name}",
            synthetic=True,
            origin=frame.origin,
            category=frame.category,
        )
        for frame in frames
    ]
    manifest = GeneratedManifest(
        frames=entries,
        learnt_from=header.training_digests,
        text_masked=header.text_masked,
        undertrained=header.undertrained,
    )
    write_atomically(directory / MANIFEST_FILE, manifest.encode())
