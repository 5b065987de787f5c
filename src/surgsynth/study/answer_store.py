"""The answer database. A saved answer is on disk before the call returns."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from surgsynth.errors import StoredFileError
from surgsynth.utils.filesystem import PathLike

DATABASE_FILE = "answers.sqlite"
_RECOVERY_HINT = "Check the disk, or restore the file from a backup."
_CREATE_ANSWERS = """
    CREATE TABLE answers (
        reader TEXT, item INTEGER, question TEXT, value TEXT NOT NULL,
        is_imported INTEGER NOT NULL, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
        PRIMARY KEY (reader, item, question)
    )
"""
# This table is optional: it is created when the first stereo answer is saved.
_CREATE_VIEWS = """
    CREATE TABLE IF NOT EXISTS views (
        reader TEXT, item INTEGER, question TEXT, time TEXT NOT NULL, view TEXT NOT NULL,
        PRIMARY KEY (reader, item, question)
    )
"""
# A stored time in the future means that the system clock was set back. It must not block updates.
_UPSERT_ANSWER = """
    INSERT INTO answers VALUES (:reader, :item_index, :question, :value, :is_imported, :time)
    ON CONFLICT DO UPDATE
    SET value = excluded.value, is_imported = excluded.is_imported, time = excluded.time
    WHERE excluded.time >= time OR time > :now
"""
_UPSERT_VIEW = "REPLACE INTO views VALUES (:reader, :item_index, :question, :time, :view)"
_SELECT_VALUE = "SELECT value FROM answers WHERE (reader, item, question) = (?, ?, ?)"

AnswerId = tuple[str, int, str]
"""The primary key of an answer: reader name, item index and question name."""


class Answer(NamedTuple):
    reader: str
    item_index: int
    question: str
    value: str
    is_imported: bool = False
    time: str = ""
    """When it was given, from `format_timestamp`. If empty, the time of saving is stored."""
    view: str | None = None
    """The stereo display mode in which it was given."""

    @property
    def id(self) -> AnswerId:
        return self[:3]


def format_timestamp(time: datetime) -> str:
    """Format a UTC `time` so that it sorts with SQLite's CURRENT_TIMESTAMP."""
    return time.replace(tzinfo=None).isoformat(" ", "milliseconds")


def create_answer_database(directory: Path) -> None:
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as database:
        database.execute(_CREATE_ANSWERS)


class AnswerStore:
    """Thread-safe. It uses SQLite's rollback journal, since WAL fails on a network share."""

    def __init__(self, directory: PathLike) -> None:
        self._path = Path(directory, DATABASE_FILE)
        self._lock = threading.Lock()  # SQLite's busy handler polls with growing delays

    def save_answers(self, answers: Sequence[Answer]) -> dict[Answer, str]:
        """Save `answers` in one transaction. Of two answers to a question, the later one is kept.

        Returns the stored value for each of `answers` that a later answer supersedes.
        """
        superseded = {}
        with self._connect() as database:
            now = format_timestamp(datetime.now(UTC))
            for answer in answers:
                row = answer._asdict() | {"time": min(answer.time or now, now), "now": now}
                if not database.execute(_UPSERT_ANSWER, row).rowcount:
                    superseded[answer] = database.execute(_SELECT_VALUE, answer.id).fetchone()[0]
                elif answer.view:
                    database.execute(_CREATE_VIEWS)
                    database.execute(_UPSERT_VIEW, row)
        return superseded

    def read_answers(self, reader: str | None = None) -> list[Answer]:
        condition = "value != ''" + (" AND reader = ?" if reader else "")
        with self._connect() as database:
            has_views = database.execute("PRAGMA table_info(views)").fetchall()
            tables = "answers NATURAL LEFT JOIN views" if has_views else "answers"
            query = f"SELECT * FROM {tables} WHERE {condition}"
            return [Answer(*row) for row in database.execute(query, [reader] if reader else [])]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        # `connect` would create a missing file. Its `mode=rw` needs a URI, which rejects UNC paths.
        if not self._path.is_file():
            raise StoredFileError(f"{self._path} is missing. {_RECOVERY_HINT}")
        try:
            with self._lock, closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")
                yield database
        except sqlite3.Error as error:
            raise StoredFileError(f"Cannot use {self._path} ({error}). {_RECOVERY_HINT}") from error
