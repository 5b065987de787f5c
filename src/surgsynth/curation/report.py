"""The HTML report of `prepare`: the kept and dropped frames, with the reasons."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from surgsynth.core.stereo import ANAGLYPH, View
from surgsynth.core.types import SPLITS
from surgsynth.curation.options import PrepareOptions
from surgsynth.curation.quality_filter import DROP_DESCRIPTIONS
from surgsynth.curation.samples import DUPLICATE, Sample
from surgsynth.data.burned_in.masking import MaskedText
from surgsynth.io.images import encode_thumbnail, read_image
from surgsynth.io.manifest import SPLIT_GAP_DIRECTORY
from surgsynth.io.video import format_time
from surgsynth.reports.html import ReportImage, Section
from surgsynth.utils.sequences import subsample_evenly

MAX_PREVIEWS = 60
MAX_KEPT_PREVIEWS = 240
MAX_MASKED_PREVIEWS = 12


class ReportBuilder:
    """Every preview comes from an image that was already masked."""

    def __init__(
        self, samples: Sequence[Sample], source_names: Mapping[Path, str], options: PrepareOptions
    ) -> None:
        self._samples = samples
        self._selected = [sample for sample in samples if not sample.drop_reason]
        self._source_names = source_names
        self._options = options

    def build_sections(
        self,
        notes: Sequence[str],
        duplicates: Sequence[tuple[Sample, Sample]],
        masked_text: Sequence[MaskedText],
    ) -> list[Section]:
        summary = (
            f"{len(self._selected)} of {len(self._samples)} frames were kept. manifest.json lists "
            "every frame. This is not anonymization: faces and file names remain."
        )
        sections = [
            Section("Splits and classes", summary, self._build_count_table(), notes=notes),
            Section("Cases", "", self._build_case_table()),
            self._build_text_section(masked_text),
            self._build_outlier_section(),
            self._build_duplicate_section(duplicates),
            self._build_stereo_section(),
            self._build_gallery("Kept", "", self._selected, MAX_KEPT_PREVIEWS),
        ]
        for reason, text in DROP_DESCRIPTIONS.items():
            dropped = [sample for sample in self._samples if sample.drop_reason == reason]
            sections.append(self._build_gallery(f"Dropped: {reason}", text, dropped, MAX_PREVIEWS))
        return list(filter(None, sections))

    def _build_count_table(self) -> list[list[str]]:
        counts: dict[str, Counter[str | None]] = {"Frames": Counter(), "Images": Counter()}
        for sample in self._selected:
            row_names = ["Frames", *(["Labelled frames"] if sample.is_labeled else [])]
            row_names += [f"Class {sample.class_name}"] if sample.class_name else []
            for image in sample.images:
                row_names += ["Images", *(f"{box.name} boxes" for box in image.frame.boxes or ())]
            for name in row_names:
                counts.setdefault(name, Counter())[sample.split] += 1
        splits = [split for split in (*SPLITS, None) if counts["Frames"][split]]
        rows = [[name, *(str(row[split]) for split in splits)] for name, row in counts.items()]
        return [["", *(split or SPLIT_GAP_DIRECTORY for split in splits)], *rows]

    def _build_case_table(self) -> list[list[str]]:
        by_case = defaultdict(list)
        for sample in self._samples:
            by_case[sample.case].append(sample)
        rows = [["Case", "Split", "Files", "Kept", "Dropped"]]
        for case, samples in sorted(by_case.items()):
            splits = [sample.split for sample in samples if not sample.drop_reason]
            file_count = len({sample.source for sample in samples})
            counts = map(str, (file_count, len(splits), len(samples) - len(splits)))
            rows.append([case, ", ".join(split for split in SPLITS if split in splits), *counts])
        return rows

    def _build_text_section(self, masked_text: Sequence[MaskedText]) -> Section:
        title = "Burned-in text"
        if self._options.keep_text:
            return Section(title, "Text masking was off, so no frame was searched or masked.")
        advice = "Detection can miss text: inspect the frames, and cover any with the mask option."
        if not masked_text:
            return Section(title, f"No static text was found. {advice}")
        rows = [
            [Path(entry.source).name, ",".join(map(str, entry.window)), str(entry.frame_count)]
            for entry in masked_text
        ]
        masked_samples = [sample for sample in self._selected if sample.text_regions]
        return Section(
            title,
            f"Text was masked in {len(masked_samples)} kept frames. Regions are in pixels of the "
            f"source frame. {advice}",
            [["Source", "X,Y,W,H", "Frames"], *rows],
            gallery=self._build_previews(masked_samples, MAX_MASKED_PREVIEWS),
        )

    def _build_outlier_section(self) -> Section | None:
        outliers = [sample for sample in self._selected if sample.is_color_outlier]
        if not outliers:
            return None
        text = (
            f"{len(outliers)} kept frames differ in hue from their source. They may be out-of-body "
            "frames that show faces or the operating room. Inspect them, and run prepare again "
            "without those that are. This check can miss such frames."
        )
        previews = self._build_previews(outliers, MAX_PREVIEWS)
        return Section("Color outliers", text, notes=self._suggest_exclusions(), gallery=previews)

    def _suggest_exclusions(self) -> list[str]:
        """Return a shell argument to paste for each run of consecutive outliers in a video."""
        margin = max(0.1, self._options.every / 2)
        samples = [sample for sample in self._samples if sample.drop_reason in (None, DUPLICATE)]
        runs = groupby(samples, lambda sample: (sample.source, sample.is_color_outlier))
        arguments = []
        for (source, is_outlier), run in runs:
            times = [sample.time for sample in run if sample.time is not None]
            if is_outlier and times:
                span = f"{format_time(max(0, times[0] - margin))}-{format_time(times[-1] + margin)}"
                arguments.append(f"--exclude {shlex.quote(f'{self._source_names[source]}@{span}')}")
        return arguments

    def _build_duplicate_section(self, pairs: Sequence[tuple[Sample, Sample]]) -> Section | None:
        text = (
            f"{len(pairs)} held-out frames have a near duplicate in another split, which inflates "
            "any metric computed on them. Each is shown before its duplicate."
        )
        samples = list(chain.from_iterable(subsample_evenly(pairs, MAX_PREVIEWS // 2)))
        previews = self._build_previews(samples, MAX_PREVIEWS)
        return Section("Near-duplicates across splits", text, gallery=previews) if pairs else None

    def _build_stereo_section(self) -> Section | None:
        previews = []
        for sample in subsample_evenly(
            [sample for sample in self._selected if sample.is_stereo], 3
        ):
            paths = [image.frame.path for image in sample.images if image.crop_index in (None, 1)]
            images = list(map(read_image, paths))
            if len(images) == 2:
                images.append(ANAGLYPH.join_views([View(image) for image in images]).image)
            jpeg = encode_thumbnail(np.hstack(images), 1056)
            previews.append(ReportImage(jpeg, self._format_caption(sample), "jpeg"))
        text = (
            "The left view, the right view and a red-cyan anaglyph, or the requested output "
            "layout. Near objects should be further left in the right view. If they are not, run "
            "prepare again with the option that swaps the eyes."
        )
        return Section("Stereo", text, images=previews) if previews else None

    def _build_gallery(
        self, title: str, text: str, samples: Sequence[Sample], max_count: int
    ) -> Section | None:
        previews = self._build_previews(samples, max_count)
        text += f" {len(previews)} are shown." if 0 < len(previews) < len(samples) else ""
        return Section(f"{title} ({len(samples)})", text, gallery=previews) if samples else None

    def _build_previews(self, samples: Sequence[Sample], max_count: int) -> list[ReportImage]:
        return [
            ReportImage(sample.thumbnail, self._format_caption(sample), "jpeg")
            for sample in subsample_evenly(samples, max_count)
            if sample.thumbnail
        ]

    def _format_caption(self, sample: Sample) -> str:
        time = "" if sample.time is None else f" at {format_time(sample.time)}"
        status = sample.drop_reason or sample.split or SPLIT_GAP_DIRECTORY
        return f"{self._source_names[sample.source]}{time}, {status}"
