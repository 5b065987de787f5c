"""The readers' progress, logged while a study is served."""

from collections.abc import Iterable

from surgsynth.study.answer_store import Answer
from surgsynth.study.manifest import Reader, Study
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

LOG_STEPS = 10


class ProgressLog:
    """Logs a reader's first finished item, and then every 1 / `LOG_STEPS` of the study."""

    def __init__(self, study: Study, answers: Iterable[Answer]) -> None:
        self._study = study
        self._answer_ids = {answer.id for answer in answers}
        self._finished: dict[str, set[int]] = {reader.name: set() for reader in study.readers}
        readers = {reader.name: reader for reader in study.readers}
        for name, item_index in {answer_id[:2] for answer_id in self._answer_ids}:
            if study.is_finished(readers[name], item_index, self._answer_ids):
                self._finished[name].add(item_index)
        for name, item_indices in self._finished.items():
            if item_indices:
                self._log_reader(name)

    def record_answers(self, reader: Reader, item_index: int, answers: Iterable[Answer]) -> None:
        self._answer_ids.update(answer.id for answer in answers)
        finished = self._finished[reader.name]
        is_finished = self._study.is_finished(reader, item_index, self._answer_ids)
        if is_finished and item_index not in finished:
            finished.add(item_index)
            if len(finished) == 1 or len(finished) * LOG_STEPS % len(reader.order) < LOG_STEPS:
                self._log_reader(reader.name)

    def _log_reader(self, name: str) -> None:
        finished_count = len(self._finished[name])
        logger.info("%s: %d of %d items finished.", name, finished_count, len(self._study.items))
