"""The statistics of a study. Field names are the keys of `report.json`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReaderProgress:
    """The number of items that a reader has finished, out of `items`."""

    reader: str
    finished_items: int
    items: int


@dataclass(frozen=True)
class Rate:
    """The proportion `hits / answers`, for one reader or pooled over "all" readers."""

    question: str
    source: str
    reader: str
    hits: int
    answers: int
    rate: float
    interval: tuple[float, float]
    """Wilson 95% interval. n is the effective item count: ratings of one item are correlated."""


@dataclass(frozen=True)
class ToolIdentification:
    """One column of Table 3 in Torkamani-Azar et al."""

    question: str
    source: str
    with_tool: int | None
    without_tool: int | None
    """Counts of the answered items whose key is Yes and No. None without a key."""
    mean: float
    """Mean accuracy (without a key, rate of Yes) over readers, weighted by their answer counts."""
    sd: float | None
    """Weighted sample SD over readers. None for one reader."""
    kappa: float | None
    """`Agreement.cohen` for the same question and source."""
    readers: int
    answers: int


@dataclass(frozen=True)
class Agreement:
    """Inter-rater agreement. A kappa is in [-1, 1], or None where it is undefined."""

    question: str
    source: str
    is_weighted: bool
    """Whether the kappas have quadratic weights, as they do for a scale."""
    fleiss: float | None
    cohen: float | None
    """Mean of `pairs`, weighted by `pair_items`."""
    pairs: dict[str, float]
    """Cohen's kappa of each pair of readers for which it is defined."""
    pair_items: dict[str, int]
    """Number of items that both readers rated, for each pair that has any."""
    items: int
    """Number of items rated by at least two readers."""


@dataclass(frozen=True)
class MedianRating:
    """One reader's median on a scale that starts at 1."""

    question: str
    source: str
    reader: str
    answers: int
    median: float


@dataclass(frozen=True)
class MethodComparison:
    """Counts of the rating pairs in which `method` is above, equal to or below `baseline`."""

    question: str
    group: str
    method: str
    baseline: str
    better: int
    equal: int
    worse: int
    by_difference: dict[int, int]
    """Number of pairs by rating difference, `method` minus `baseline`."""
    scenes: int
    p: float | None
    """p-value of the two-sided Wilcoxon signed-rank test on the per-scene mean differences."""


@dataclass(frozen=True)
class ViewCount:
    """Number of answers that a reader gave in one stereo display mode."""

    reader: str
    view: str
    answers: int


@dataclass(frozen=True)
class StudyMetrics:
    """All statistics of a study.

    Attributes:
        progress: The finished items of each reader.
        rates: The rates of Yes, for each yes-no question and source.
        detection: Tool identification, for each source and each question that sets `box`.
        agreement: Inter-rater agreement, pooled over the sources and for each source.
        medians: The median ratings, for each scale, source and reader.
        comparisons: Each pair of methods in a paired study, by question and reader group.
        accuracy: The rates of answers that match the answer key.
        views: The stereo display modes that each reader used.
    """

    progress: list[ReaderProgress] = field(default_factory=list)
    rates: list[Rate] = field(default_factory=list)
    detection: list[ToolIdentification] = field(default_factory=list)
    agreement: list[Agreement] = field(default_factory=list)
    medians: list[MedianRating] = field(default_factory=list)
    comparisons: list[MethodComparison] = field(default_factory=list)
    accuracy: list[Rate] = field(default_factory=list)
    views: list[ViewCount] = field(default_factory=list)
