"""`surgsynth study report`: write a study's metrics and answers as HTML, JSON and CSV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from surgsynth.io.tables import open_table_writer
from surgsynth.reports.html import write_report
from surgsynth.reports.result import Result, Table
from surgsynth.study.analysis import Analysis
from surgsynth.study.answer_store import Answer, AnswerStore
from surgsynth.study.manifest import Study
from surgsynth.study.report_sections import (
    build_comment_section,
    build_metric_sections,
    build_pairwise_section,
    plot_comparison,
)
from surgsynth.study.results import StudyMetrics
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import (
    PathLike,
    lock_directory,
    replace_file,
    stage_directory,
    write_atomically,
)

_CSV_COLUMNS = (
    *("reader", "group", "item", "source", "scene"),
    *("question", "answer", "key", "entered", "time", "view"),
)


class _ReportDocument(Document):
    format: str = "surgsynth-study-report"
    version: int = 1
    figures: StudyMetrics


@dataclass(frozen=True)
class StudyReport(Result):
    """The outcome of `report_study`.

    Attributes:
        report: The path of report.html. report.json and answers.csv are in the same directory.
        answers: The number of answers so far.
        figures: The metrics, as stored in report.json.
    """

    report: Path
    answers: int
    figures: StudyMetrics

    def get_tables(self) -> dict[str, Table]:
        """Return the formatted tables of `figures`, by title."""
        return {section.title: section.table for section in build_metric_sections(self.figures)}

    def get_summary_parts(self) -> list[str | Table]:
        """Return each table after its title, and then the path of the report."""
        parts: list[str | Table] = []
        for title, table in self.get_tables().items():
            parts += [f"\n{title}" if parts else title, table]
        return [*parts, f"\nSee {self.report}"]


def report_study(study: PathLike, *, out: PathLike | None = None) -> StudyReport:
    """Analyze the answers so far, and write report.html, report.json and answers.csv.

    Args:
        study: The directory that `create_study` wrote. It may be being served.
        out: A new or empty directory. By default, the files in `study`/report are replaced.

    Returns:
        The metrics, and the path of report.html.

    Raises:
        StoredFileError: A file of the study is missing or damaged.
    """
    manifest = Study.from_directory(study)
    answers = AnswerStore(study).read_answers()
    analysis = Analysis(manifest, answers)
    metrics = analysis.compute_metrics()
    plots = [
        plot_comparison(analysis, comparison)
        for comparison in metrics.comparisons
        if comparison.group != analysis.pooled_group
    ]
    sections = [
        *build_metric_sections(metrics, plots),
        *build_pairwise_section(metrics, analysis.pooled_source),
        *build_comment_section(manifest, answers),
    ]
    output_directory = Path(out or Path(study, "report"))
    with (stage_directory if out else _reuse_directory)(output_directory) as directory:
        write_report(directory / "report.html", manifest.protocol.title, sections)
        write_atomically(directory / "report.json", _ReportDocument(figures=metrics).encode())
        with (
            replace_file(directory / "answers.csv") as path,
            open_table_writer(path, _CSV_COLUMNS) as write_row,
        ):
            for row in _iter_csv_rows(manifest, answers):
                write_row(row)
    return StudyReport(output_directory / "report.html", len(answers), metrics)


@contextmanager
def _reuse_directory(directory: Path) -> Iterator[Path]:
    with lock_directory(directory):
        yield directory


def _iter_csv_rows(study: Study, answers: Sequence[Answer]) -> Iterator[list[object]]:
    """Yield a row per answer. The item column is the 1-based position in the reader's order."""
    answers_by_id = {answer.id: answer for answer in answers}
    for reader in study.readers:
        for position, index in enumerate(reader.order, 1):
            item = study.items[index]
            id_cells = [reader.name, reader.group, position, item.source, study.scene_ids[index]]
            for question in study.protocol.questions:
                answer = answers_by_id.get((reader.name, index, question.name))
                if answer:
                    expected = item.key.get(question.name, "")
                    origin = "imported" if answer.is_imported else "browser"
                    time = answer.time.partition(".")[0]  # Excel displays fractions as mm:ss.0
                    yield [
                        *id_cells,
                        question.name,
                        answer.value,
                        expected,
                        origin,
                        time,
                        answer.view,
                    ]
