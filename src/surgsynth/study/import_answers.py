"""`surgsynth study import`: add the answers in a CSV or .xlsx table to a study."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from surgsynth.errors import DataError, format_items
from surgsynth.io.tables import Row, normalize_header, read_table
from surgsynth.reports.result import Result
from surgsynth.study.answer_store import Answer, AnswerId, AnswerStore
from surgsynth.study.manifest import Reader, Study
from surgsynth.study.protocol import ID_HEADERS, Question
from surgsynth.study.table_parsing import ItemLookup, is_missing, parse_answer, parse_integer
from surgsynth.utils.filesystem import PathLike

_LONG_FORMAT_HEADERS = {
    "question": ("question",),
    "answer": ("answer", "value", "rating", "response"),
}


@dataclass(frozen=True)
class ImportedAnswers(Result):
    """The outcome of `import_answers`.

    Attributes:
        added: The number of new answers.
        replaced: The number of stored answers whose value changed.
        unchanged: The number of answers that were already stored with the same value.
        unanswered: The questions with no answer in the table, such as from a misspelled header.
    """

    added: int
    replaced: int
    unchanged: int
    unanswered: list[str]

    def get_summary_parts(self) -> list[str]:
        """Return the counts, and the questions that had no answers."""
        return [
            f"{self.added} answers added, {self.replaced} replaced, {self.unchanged} unchanged.",
            f"No answers for: {format_items(self.unanswered)}." if self.unanswered else "",
        ]


def import_answers(study: PathLike, table: PathLike, *, replace: bool = False) -> ImportedAnswers:
    """Add all of a table's answers to a study, or none if any is invalid.

    Args:
        study: The directory that `create_study` wrote.
        table: A CSV or .xlsx file. The column `reader` names the reader. The column `item`, or
            `scene` with `source`, names the item. Answers are in one column per question, or in
            the two columns `question` and `answer`.
        replace: Whether the table may change answers that are already stored.

    Returns:
        The numbers of added, replaced and unchanged answers.

    Raises:
        DataError: A row is invalid, or contradicts another row or a stored answer.
    """
    manifest = Study.from_directory(study)
    store = AnswerStore(study)
    stored_values = {
        answer.id: answer.value.replace("\N{NO-BREAK SPACE}", " ").strip()
        for answer in store.read_answers()
    }
    answers: dict[AnswerId, Answer] = {}
    for location, answer in _AnswerTable(manifest, Path(table)).iter_answers():
        if answers.setdefault(answer.id, answer) != answer:
            raise DataError(f"{location} contradicts an earlier row on {answer.question}.")
        stored_value = stored_values.get(answer.id, answer.value.strip())
        if not replace and stored_value != answer.value:
            raise DataError(
                f"{location}: {answer.reader} has already answered {answer.question} with "
                f"{stored_value[:40]!r}. Correct the table, or pass `replace=True`."
            )
    names = [question.name for question in manifest.protocol.questions]
    if not answers:
        raise DataError(f"{table} has no answers. Expected the headers {format_items(names)}.")
    changed = [
        answer for answer in answers.values() if stored_values.get(answer.id, "") != answer.value
    ]
    store.save_answers(changed)
    added_count = len(answers.keys() - stored_values.keys())
    answered = {answer.question for answer in answers.values()}
    unanswered = [name for name in names if name not in answered]
    unchanged_count = len(answers) - len(changed)
    return ImportedAnswers(added_count, len(changed) - added_count, unchanged_count, unanswered)


class _AnswerTable:
    def __init__(self, study: Study, path: Path) -> None:
        self._study = study
        self._lookup = ItemLookup(study.items)
        self._indices_by_scene_id = defaultdict(list)
        for index, scene_id in enumerate(study.scene_ids):
            self._indices_by_scene_id[scene_id].append(index)
        self._readers = {_normalize_reader(reader.name): reader for reader in study.readers}
        if len({reader.group for reader in study.readers}) == 1:
            self._readers |= {str(index): reader for index, reader in enumerate(study.readers, 1)}
        columns = ID_HEADERS | _LONG_FORMAT_HEADERS
        columns |= {question.name: question.headers for question in study.protocol.questions}
        self._rows = read_table(path, columns, optional=columns.keys() - {"reader"})

    def iter_answers(self) -> Iterator[tuple[str, Answer]]:
        """Yield each answer after the location of its row."""
        name = ""
        for row in self._rows:
            location = row.location
            name = row.cells["reader"] or name  # a merged cell is saved in its first row only
            for question, cell in self._get_answer_cells(row):
                if is_missing(question, cell):
                    continue
                reader = self._readers.get(_normalize_reader(name))
                if reader is None:
                    expected = format_items(known.name for known in self._study.readers)
                    raise DataError(f"{location}: unknown reader {name!r}. Expected {expected}.")
                index = self._find_item(row, reader)
                if question not in self._study.get_questions(reader, index):
                    raise DataError(
                        f"{location}: {reader.name} is not asked {question.name} on this item."
                    )
                value = parse_answer(question, cell, location)
                yield location, Answer(reader.name, index, question.name, value, is_imported=True)

    def _get_answer_cells(self, row: Row) -> list[tuple[Question, str]]:
        questions = self._study.protocol.questions
        name = row.cells["question"]
        if not name:
            return [(question, row.cells[question.name]) for question in questions]
        for question in questions:
            if normalize_header(name) in question.headers:
                return [(question, row.cells["answer"])]
        expected = format_items(question.name for question in questions)
        raise DataError(f"{row.location}: unknown question {name!r}. Expected {expected}.")

    def _find_item(self, row: Row, reader: Reader) -> int:
        """Find the item index by position in the reader's order, by scene, or by both."""
        scene = row.cells["scene"]
        if scene in self._indices_by_scene_id:
            matches = self._lookup.filter_by_source(self._indices_by_scene_id[scene], row)
        else:
            matches = self._lookup.find_items(row) if scene else reader.order
        if row.cells["item"]:
            position = parse_integer(row.cells["item"])
            if not position or position > len(reader.order):
                raise DataError(
                    f"{row.location}: item must be from 1 to {len(reader.order)}, "
                    f"not {row.cells['item']!r}."
                )
            index = reader.order[position - 1]
            matches = [index] if index in matches else []
        if len(matches) != 1:
            raise DataError(
                f"{row.location} matches {len(matches)} items. Fill in the item column with its "
                f"position, or the scene and source columns ({format_items(self._study.sources)})."
            )
        return matches[0]


def _normalize_reader(name: str) -> str:
    """Ignore plurals and number formatting, so that "Expert 02" matches "experts-2"."""
    return re.sub(r"s?0*(?=\d+$)", "", normalize_header(re.sub(r"[.,]0+$", "", name)), count=1)
