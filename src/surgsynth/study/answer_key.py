"""The correct answers, from a table or from the frames' box annotations."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from surgsynth.errors import DataError, format_items
from surgsynth.io.file_index import normalize_name
from surgsynth.io.tables import Row, read_tables
from surgsynth.study.manifest import WARM_UP, Item
from surgsynth.study.protocol import ID_HEADERS, NO, YES, Protocol, Question
from surgsynth.study.stimuli import Scene
from surgsynth.study.table_parsing import ItemLookup, is_missing, normalize_option, parse_answer
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

UNSURE_CHOICE = "Cannot tell"


def build_items(source: str, scenes: Sequence[Scene], questions: Sequence[Question]) -> list[Item]:
    """Return one source's items, with the correct answers that their boxes imply.

    A question gets no key if its `box` string matches no box of the source, because the source
    may not annotate that class at all.
    """
    items = [Item(source=source, scene=scene.name) for scene in scenes]
    class_names = {
        index: normalize_name(" ".join(box.name for box in scene.boxes))
        for index, scene in enumerate(scenes)
        if scene.boxes is not None
    }
    for question in questions:
        if question.box and question.kind == "yes-no":
            substring = normalize_name(question.box)
            if any(substring in names for names in class_names.values()):
                for index, names in class_names.items():
                    items[index].key[question.name] = YES if substring in names else NO
    return items


def apply_key_table(path: Path, items: Sequence[Item], protocol: Protocol) -> None:
    """Update `items` with the table's answers, and fill in the protocol's empty choice lists."""
    questions = [question for question in protocol.questions if question.kind != "text"]
    columns = {name: ID_HEADERS[name] for name in ("scene", "source")}
    columns |= {question.name: question.headers for question in questions}
    tables = read_tables(path, columns, optional=columns.keys() - {"scene"})
    rows = [row for table in tables for row in table.rows]
    for question in questions:
        if question.kind == "choice" and not question.choices:
            question.choices = _collect_choices(question, rows)

    lookup = ItemLookup(items)
    answers: dict[tuple[int, str], str] = {}
    for row in rows:
        indices = [index for index in lookup.find_items(row) if items[index].source != WARM_UP]
        if len({items[index].scene if protocol.paired else index for index in indices}) > 1:
            raise DataError(
                f"{row.location}: scene {row.cells['scene']!r} matches several items. "
                "Add a source column, or include the subdirectory in the scene name."
            )
        for index, question in product(indices, questions):
            if is_missing(question, row.cells[question.name]):
                continue
            answer = parse_answer(question, row.cells[question.name], row.location)
            if answers.setdefault((index, question.name), answer) != answer:
                raise DataError(f"{row.location} contradicts an earlier row on {question.name}.")
            items[index].key[question.name] = answer
    if not answers:
        raise DataError(
            f"{path} has no answer for any scene. Expected scene names such as {items[-1].scene}, "
            f"and the question headers {format_items(question.name for question in questions)}."
        )
    logger.info("The key covers %d of %d items.", len({index for index, _ in answers}), len(items))
    unmatched_scenes = [repr(row.cells["scene"]) for row in rows if not lookup.find_items(row)]
    if unmatched_scenes:
        logger.warning("Key rows that match no item: %s.", format_items(unmatched_scenes, 5))
    unmatched_headers = sorted({header for table in tables for header in table.other_columns})
    if unmatched_headers:
        logger.warning("Key columns that match no question: %s.", format_items(unmatched_headers))


def _collect_choices(question: Question, rows: Sequence[Row]) -> list[str]:
    """Return the first spelling of each distinct answer, sorted, and then `UNSURE_CHOICE`."""
    cells = [" ".join(row.cells[question.name].split()) for row in rows]
    spellings = {normalize_option(cell): cell for cell in reversed(cells) if cell}
    names = sorted(spellings.keys() - {UNSURE_CHOICE.casefold()})
    return [*(spellings[name] for name in names), UNSURE_CHOICE] if spellings else []
