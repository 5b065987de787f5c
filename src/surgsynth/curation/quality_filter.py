"""Removal of low-quality and duplicate samples. Both views of a stereo pair share one decision."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from surgsynth.core.types import SPLITS
from surgsynth.curation.quality_metrics import QualityMetrics
from surgsynth.curation.samples import DUPLICATE, EXCLUDED, Sample
from surgsynth.data.deduplication import find_duplicates, find_matches

MIN_GROUP_SIZE = 8
"""Frame sizes with fewer samples share one group, since they give no reliable baseline."""
MIN_INTENSITY_STD = 1.0
DROP_DESCRIPTIONS = {
    "blurred": "Their sharpness is under 45% of their source's baseline.",
    "fogged": "Smoke or a fogged lens has raised their black level and halved their contrast.",
    "dark": "Their brightness is under 35% of their source's median.",
    "overexposed": "Their saturated area exceeds their source's median by 40% of the frame.",
    "blank": "They are nearly uniform.",
    DUPLICATE: "Each equals a kept frame, up to illumination, noise and camera shake.",
    EXCLUDED: "They are in an excluded time range, so they are not shown.",
}


def filter_samples(samples: Sequence[Sample], keep_all: bool) -> None:
    """Set `is_color_outlier` and, unless `keep_all`, `drop_reason` on one source's samples."""
    for group in _group_by_camera([sample for sample in samples if not sample.drop_reason]):
        outlier_flags = _find_color_outliers([sample.metrics[0] for sample in group])
        for sample, is_outlier in zip(group, outlier_flags, strict=True):
            sample.is_color_outlier = is_outlier
        if not keep_all:
            _drop_low_quality(group)
            _drop_duplicates([sample for sample in group if not sample.drop_reason])


def find_cross_split_duplicates(samples: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
    """Pair each held-out sample with its near duplicate in an earlier split, if it has one."""
    pairs = []
    for split_index, split in enumerate(SPLITS):
        queries = [sample for sample in samples if sample.split == split]
        references = [sample for sample in samples if sample.split in SPLITS[:split_index]]
        signatures = [[sample.signatures[0] for sample in group] for group in (queries, references)]
        for query, match_index in zip(queries, find_matches(*signatures), strict=True):
            if match_index is not None:
                pairs.append((query, references[match_index]))
    return pairs


def _group_by_camera(samples: Sequence[Sample]) -> Iterable[list[Sample]]:
    """Group by frame size, because one directory may hold frames of several videos."""
    sizes = [sample.image_frame and sample.image_frame.size for sample in samples]
    size_counts = Counter(sizes)
    groups = defaultdict(list)
    for sample, size in zip(samples, sizes, strict=True):
        group_size = size if size_counts[size] >= MIN_GROUP_SIZE else None
        groups[group_size, sample.is_stereo].append(sample)
    return groups.values()


def _drop_low_quality(samples: Sequence[Sample]) -> None:
    for view_metrics in zip(*(sample.metrics for sample in samples), strict=True):
        for sample, issue in zip(samples, _find_quality_issues(view_metrics), strict=True):
            if not sample.is_labeled:
                sample.drop_reason = sample.drop_reason or issue


def _drop_duplicates(samples: Sequence[Sample]) -> None:
    if samples:
        signatures = [sample.signatures for sample in samples]
        matches = find_duplicates(signatures, [sample.is_labeled for sample in samples])
        for sample, match_index in zip(samples, matches, strict=True):
            sample.drop_reason = None if match_index is None else DUPLICATE


def _find_quality_issues(view_metrics: Sequence[QualityMetrics]) -> list[str | None]:
    """Return a drop reason, or None, for one view of each frame of a source."""
    metrics = QualityMetrics(*np.array(view_metrics).T)
    has_content = np.greater_equal(metrics.intensity_std, MIN_INTENSITY_STD)
    if not has_content.any():
        return ["blank" for _ in view_metrics]
    values = np.array(view_metrics)[has_content]  # [frames, metrics]
    median = QualityMetrics(*np.median(values, 0))
    baseline = QualityMetrics(*map(_compute_baseline, abs(values.T)))
    issue_masks = {
        "blank": ~has_content | (metrics.intensity_std < 0.1 * baseline.intensity_std),
        "dark": metrics.brightness < 0.35 * median.brightness,
        "overexposed": metrics.clipped_fraction > median.clipped_fraction + 0.4,
        "fogged": (metrics.contrast < 0.5 * baseline.contrast)
        & (metrics.dark_channel > median.dark_channel + 0.2 * median.brightness),
        "blurred": metrics.sharpness < 0.45 * baseline.sharpness,
    }
    return [next(compress(issue_masks, row), None) for row in np.array([*issue_masks.values()]).T]


def _find_color_outliers(view_metrics: Sequence[QualityMetrics]) -> list[bool]:
    """Flag frames whose chromaticity is far from the median, such as out-of-body frames."""
    chromaticities = np.array([(metrics.redness, metrics.yellowness) for metrics in view_metrics])
    distances = np.linalg.norm(chromaticities - np.median(chromaticities, 0), axis=1)
    return (distances > np.clip(4 * np.median(distances), 0.08, 0.2)).tolist()


def _compute_baseline(values: np.ndarray) -> float:
    """Return the median of the high values, which is robust even if most frames are degraded."""
    return float(np.median(values[values >= 0.6 * np.percentile(values, 85)]))
