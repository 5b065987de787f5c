"""A study's metrics as the sections of a report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

from surgsynth.reports.html import ReportImage, Section
from surgsynth.reports.plots import plot_rating_pairs
from surgsynth.reports.result import Table
from surgsynth.study.analysis import Analysis
from surgsynth.study.answer_store import Answer
from surgsynth.study.manifest import Study
from surgsynth.study.protocol import NO, YES
from surgsynth.study.results import MethodComparison, Rate, StudyMetrics, ToolIdentification

MAX_PLOTTED_READERS = 60
MAX_PLOTTED_SCENES = 40
_TOOL_HEADER = ("Question", "Source", "With, without", "Readers", "Answers", "Detection", "Kappa")
_MEDIAN_HEADER = ("Question", "Source", "Reader", "Answers", "Median")
_COMPARISON_HEADER = (
    *("Question", "Readers", "Methods"),
    *("Better", "Equal", "Worse", "No worse", "By difference", "Scenes", "p"),
)


def build_metric_sections(
    metrics: StudyMetrics, plots: Sequence[ReportImage] = ()
) -> list[Section]:
    """Return the sections whose tables have at least one row."""
    agreement_rows = [
        [row.question, row.source, f"{row.items}", *map(_format_kappa, (row.cohen, row.fleiss))]
        for row in metrics.agreement
        if row.items
    ]
    sections = [
        Section(
            "Progress",
            "All metrics use the answers received so far.",
            _build_table(["Reader", "Finished items", "Total items"], metrics.progress, astuple),
        ),
        Section(
            "Yes rates",
            "Compare each method with the real controls. The intervals account for the sampling "
            "of items, not of readers.",
            _build_rate_table(metrics.rates, "Yes"),
        ),
        Section(
            "Tool identification",
            "As in Table 3 of Torkamani-Azar et al.: the mean and SD of accuracy over readers, "
            "weighted by their answer counts, and Cohen's kappa. Without a key to which frames "
            "show the tool, the rate of Yes replaces accuracy.",
            _build_table(_TOOL_HEADER, metrics.detection, _get_tool_cells),
        ),
        Section(
            "Paired method comparison",
            "How often, and by how much, the first method was rated above the second on the same "
            "scene. p is from the Wilcoxon signed-rank test on the per-scene mean differences.",
            _build_table(_COMPARISON_HEADER, metrics.comparisons, _get_comparison_cells),
            plots,
        ),
        Section(
            "Median ratings",
            "Warm-ups are real items, so they show how each reader uses the scale.",
            _build_table(_MEDIAN_HEADER, metrics.medians, astuple),
        ),
        Section(
            "Accuracy", "Matches with the key.", _build_rate_table(metrics.accuracy, "Correct")
        ),
        Section(
            "Agreement",
            "Kappa is 0 for chance agreement and 1 for perfect agreement. Cohen's kappa is the "
            "mean over reader pairs, weighted by their shared items. Items counts those with two "
            "or more readers. Scales use quadratic weights. Kappa is undefined if all answers are "
            "equal, which the table shows as unanimous.",
            [["Question", "Source", "Items", "Cohen's kappa", "Fleiss' kappa"], *agreement_rows],
        ),
        Section(
            "Stereo views",
            "The display mode in which each answer was given. Depth ratings from different modes "
            "are not comparable: answers.csv has the mode of each answer.",
            _build_table(["Reader", "View", "Answers"], metrics.views, astuple),
        ),
    ]
    return [section for section in sections if len(section.table) > 1]


def build_pairwise_section(metrics: StudyMetrics, source: str) -> list[Section]:
    """Return a section with Cohen's kappa of each reader pair on `source`, if there is a pair."""
    rows = [
        [agreement.question, pair, f"{item_count}", _format_kappa(agreement.pairs.get(pair))]
        for agreement in metrics.agreement
        if agreement.source == source
        for pair, item_count in agreement.pair_items.items()
    ]
    text = "Over the items of all sources that both readers rated."
    table = [["Question", "Readers", "Items", "Cohen's kappa"], *rows]
    return [Section("Pairwise agreement", text, table)] if rows else []


def build_comment_section(study: Study, answers: Sequence[Answer]) -> list[Section]:
    """Return a section with the answers to text questions, if there are any."""
    names = {question.name for question in study.protocol.questions if question.kind == "text"}
    comments = [
        f"{reader}, on {study.items[index].source} {study.scene_ids[index]}: {value}"
        for reader, index, name, value, *_ in answers
        if name in names
    ]
    return [Section("Comments", "", notes=comments)] if comments else []


def plot_comparison(analysis: Analysis, comparison: MethodComparison) -> ReportImage:
    questions = {question.name: question for question in analysis.study.protocol.questions}
    question = questions[comparison.question]
    pairs = analysis.pair_ratings(
        question, comparison.group, comparison.method, comparison.baseline
    )
    scenes = list(dict.fromkeys(scene for reader in pairs for scene in pairs[reader]))
    scenes = scenes[:MAX_PLOTTED_SCENES]
    plotted = {
        reader: {scene: pairs[reader][scene] for scene in scenes if scene in pairs[reader]}
        for reader in list(pairs)[:MAX_PLOTTED_READERS]
    }
    caption = (
        f"{question.name}, {comparison.group}: each marker is a rating of {comparison.method}, and "
        f"its arrow points to the same reader's rating of {comparison.baseline}."
    )
    if len(plotted) < len(pairs) or len(scenes) < comparison.scenes:
        caption += f" The first {len(plotted)} readers and {len(scenes)} scenes are shown."
    y_ticks = question.options if question.kind == "scale" else [NO, YES]
    title = f"{question.text}\nMarker: {comparison.method}. Arrow tip: {comparison.baseline}."
    return ReportImage(plot_rating_pairs(scenes, plotted, y_ticks, title, question.name), caption)


def _build_table[Row](
    header: Sequence[str], rows: Iterable[Row], get_cells: Callable[[Row], Iterable[object]]
) -> Table:
    table = [header]
    for cells in map(get_cells, rows):
        table.append([f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in cells])
    return table


def _build_rate_table(rates: Sequence[Rate], hit_header: str) -> Table:
    return _build_table(
        ["Question", "Source", "Reader", hit_header, "Rate", "95% interval"],
        rates,
        lambda rate: [
            *(rate.question, rate.source, rate.reader, f"{rate.hits} of {rate.answers}"),
            *(f"{rate.rate:.0%}", "{:.0%} to {:.0%}".format(*rate.interval)),
        ],
    )


def _get_tool_cells(row: ToolIdentification) -> list[object]:
    key_counts = "no key" if row.with_tool is None else f"{row.with_tool}, {row.without_tool}"
    rate = f"{row.mean:.2f}" + ("" if row.sd is None else f" ± {row.sd:.2f}")
    kappa = "undefined" if row.kappa is None else f"{row.kappa:.2f}"
    return [row.question, row.source, key_counts, row.readers, row.answers, rate, kappa]


def _get_comparison_cells(row: MethodComparison) -> list[object]:
    return [
        *(row.question, row.group, f"{row.method}, {row.baseline}"),
        *(row.better, row.equal, row.worse),
        f"{row.better + row.equal} of {row.better + row.equal + row.worse}",
        ", ".join(f"{count} by {delta:+}" for delta, count in row.by_difference.items() if delta),
        row.scenes,
        "undefined" if row.p is None else f"{row.p:.2g}",
    ]


def _format_kappa(kappa: float | None) -> str:
    """Format the kappa of one or more shared items: it is undefined only if all answers agree."""
    return "unanimous" if kappa is None else f"{kappa:.2f}"
