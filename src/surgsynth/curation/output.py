"""Moving the selected images into their split directories, and writing labels and manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from surgsynth.core.types import Frame
from surgsynth.curation.samples import ExtractedImage, Sample
from surgsynth.data.sources import FrameSource
from surgsynth.io.annotations.class_lists import PLACEHOLDER_CLASS
from surgsynth.io.annotations.class_names import unify_classes
from surgsynth.io.annotations.writer import write_labels, write_ultralytics
from surgsynth.io.filenames import get_frame_stems
from surgsynth.io.manifest import (
    EXPORTS_DIRECTORY,
    SPLIT_GAP_DIRECTORY,
    UNLABELLED_DIRECTORY,
    ManifestEntry,
    read_manifest,
    write_manifest,
)


def move_images(root: Path, samples: Sequence[Sample]) -> list[Frame]:
    """Move the images of `samples` to their final paths. Return the frames that have a split."""
    has_labels = any(sample.is_labeled for sample in samples)
    has_pairs = any(image.view_name == "right" for sample in samples for image in sample.images)
    stems = get_frame_stems([(sample.source, sample.time) for sample in samples])
    for sample, stem in zip(samples, stems, strict=True):
        directory = root / "images" / (sample.split or SPLIT_GAP_DIRECTORY)
        if has_labels and sample.split and not sample.is_labeled:
            directory = root / "images" / UNLABELLED_DIRECTORY / sample.split
        for index, image in enumerate(sample.images):
            name = f"{stem}_crop{image.crop_index}.png" if image.crop_index else f"{stem}.png"
            path = directory / ((image.view_name or "mono") if has_pairs else "") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            image.frame.path.rename(path)
            frame = replace(image.frame, path=path, split=sample.split or "train")
            sample.images[index] = image._replace(frame=frame)
    return [image.frame for sample in samples if sample.split for image in sample.images]


def write_annotations(
    root: Path, frames: Sequence[Frame], classes: Sequence[str], export_formats: Sequence[str]
) -> None:
    """If no class is known, write no class list: it would conflict with labels added later."""
    frames, classes, _ = unify_classes(frames, classes)
    ignored_names = (box.name for frame in frames for box in frame.ignored_boxes)
    export_classes = list(dict.fromkeys([*classes, *ignored_names]))
    if classes or any(frame.boxes is not None for frame in frames):
        write_ultralytics(root, frames, classes or [PLACEHOLDER_CLASS])
    for name in export_formats:
        write_labels(name, root / EXPORTS_DIRECTORY / name, root / "images", frames, export_classes)


def write_sample_manifest(
    root: Path,
    samples: Sequence[Sample],
    source_names: Mapping[Path, str],
    sources: Sequence[FrameSource],
) -> None:
    """Write an entry for each output image, and one for each dropped sample."""

    def build_entry(sample: Sample, image: ExtractedImage | None) -> ManifestEntry:
        origin = sample.image_frame.origin if sample.image_frame else None
        return ManifestEntry(
            file=image and image.frame.path.relative_to(root).as_posix(),
            synthetic=origin is not None,
            origin=origin,
            category=sample.class_name,
            source=source_names[image.source if image else sample.source],
            time=sample.time,
            eye=image.view_name if image else "both" if sample.is_stereo else None,
            window=image and image.window,
            case=sample.case,
            split=sample.split if image else None,
            dropped=sample.drop_reason,
            ignored_boxes=image.frame.ignored_boxes if image else (),
        )

    entries = [
        build_entry(sample, image)
        for sample in samples
        for image in ([None] if sample.drop_reason else sample.images)
    ]
    write_manifest(root, entries, _collect_training_digests(sources))


def _collect_training_digests(sources: Sequence[FrameSource]) -> list[str]:
    """Merge `learnt_from` of the synthetic inputs. Return no digests if one input has none."""
    roots = {
        source.root for source in sources if any(frame.origin for frame in source.image_frames)
    }
    manifests = [read_manifest(root) or read_manifest(root.parent) for root in roots]
    digest_lists = [manifest.learnt_from if manifest else [] for manifest in manifests]
    return sorted(set().union(*digest_lists)) if all(digest_lists) else []
