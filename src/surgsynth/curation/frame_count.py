"""The `count` of `prepare`: sample more frames than that, curate them, and thin them evenly."""

from collections.abc import Sequence

from surgsynth.curation.options import DEFAULT_INTERVAL, TimeRange
from surgsynth.curation.samples import Sample
from surgsynth.data.sources import FrameSource
from surgsynth.utils.sequences import subsample_evenly

OVERSAMPLING = 3
"""Leaves `count` frames if curation drops up to two thirds."""


def choose_interval(
    sources: Sequence[FrameSource], count: int, excluded_ranges: Sequence[TimeRange]
) -> float:
    """Return the sampling interval in seconds. A video of unknown duration counts as empty."""
    duration = 0.0
    for source in sources:
        if source.video:
            ranges = [item for item in excluded_ranges if item.matches_video(source.path)]
            duration += _compute_included_duration(source.video.duration, ranges)
    return duration / (OVERSAMPLING * count) or DEFAULT_INTERVAL


def limit_samples(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Return `samples` without the unlabelled ones in excess of `count`, and delete their files."""
    usable = [index for index, sample in enumerate(samples) if not sample.drop_reason]
    optional = [index for index in usable if not samples[index].is_labeled]
    labelled_count = len(usable) - len(optional)
    surplus = set(optional).difference(subsample_evenly(optional, count - labelled_count))
    for index in surplus:
        for image in samples[index].images:
            image.frame.path.unlink()
    return [sample for index, sample in enumerate(samples) if index not in surplus]


def describe_count_mismatch(kept_count: int, count: int) -> str:
    if kept_count > count:
        return f"{kept_count} frames are labelled, so all are kept despite `count={count}`."
    return (
        f"Only {kept_count} usable frames were found for `count={count}`. A smaller `every` "
        "samples more of a video, and `keep_all=True` keeps duplicate and low-quality frames."
    )


def _compute_included_duration(duration: float, excluded_ranges: Sequence[TimeRange]) -> float:
    included = position = 0.0
    for _, start, end in sorted(excluded_ranges, key=lambda item: item.start):
        included += max(0, min(start, duration) - position)
        position = max(position, end)
    return included + max(0, duration - position)
