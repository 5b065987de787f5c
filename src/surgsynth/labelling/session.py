"""A labelling session: the store, the learner, and the choice of the next frame."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from surgsynth.core.types import SPLITS, Boxes
from surgsynth.detection.model import Detector
from surgsynth.errors import SurgsynthError
from surgsynth.labelling.learner import Learner
from surgsynth.labelling.selection import choose_frame, interleave_indices, spread_indices
from surgsynth.labelling.store import FrameState, LabelStore, Status
from surgsynth.utils.logging import get_logger

logger = get_logger(__name__)

HELD_OUT_TARGET = 20
"""The number of held-out frames that the page asks for."""
HELD_OUT_START = 20
"""The number of training frames before the first. From then on, the two kinds alternate."""
VARIED_FRAME_COUNT = 8
"""The number of training frames that are chosen for variety alone."""


class Session:
    def __init__(
        self, store: LabelStore, initial_detector: Detector | None, device: torch.device
    ) -> None:
        self.store = store
        self.learner = Learner(store.frames, initial_detector, device)
        self.has_learner_failed = False
        self._has_changes = threading.Event()
        self._offer_lock = threading.Lock()
        self._offered: dict[int, None] = {}
        """The frames that a page was given, oldest first. Another tab gets them last."""
        orders = [
            spread_indices(
                index for index, frame in enumerate(store.frames) if frame.split == split
            )
            for split in SPLITS
        ]
        self._training_order = orders[0]
        self._held_out_order = interleave_indices(*orders[1:])

    def save_frame(self, index: int, version: str, status: Status, boxes: Boxes = ()) -> FrameState:
        state = self.store.save_frame(index, version, status, boxes)
        self._has_changes.set()
        return state

    def propose_boxes(self, index: int, may_wait: bool = True) -> Boxes | None:
        """Return None if the frame must be encoded first, and `may_wait` is false."""
        frame, status, _, read_only_reason = self.store.read_frame(index)
        if frame.split != "train" or status in ("draft", "confirmed") or read_only_reason:
            return ()
        boxes = frame.boxes  # of a model-labelled frame
        if not boxes:
            if self.has_learner_failed:
                return ()
            if not may_wait and not self.learner.is_cached(index):
                return None
            boxes = self.learner.propose_boxes(index)
        return tuple(box for box in boxes if box.name in self.store.classes)

    def choose_next_frame(self, prefers_held_out: bool = False) -> int | None:
        """Return the most useful frame that is neither confirmed nor skipped, if there is one."""
        statuses = self.store.get_statuses()
        drafts = [index for index, status in enumerate(statuses) if status == "draft"]
        training, held_out = self._list_pending(statuses)
        training_count, held_out_count = self.count_confirmed(statuses)
        is_held_out_due = held_out_count < min(HELD_OUT_TARGET, training_count - HELD_OUT_START + 1)
        with self._offer_lock:
            remaining = {*drafts, *training, *held_out}
            repeated = [index for index in self._offered if index in remaining]
            drafts, training, held_out = (
                [index for index in group if index not in self._offered]
                for group in (drafts, training, held_out)
            )
            training = training and [self._choose_candidate(training, training_count)]
            is_held_out_first = prefers_held_out or is_held_out_due
            new = held_out + training if is_held_out_first else training + held_out
            index = next(iter(drafts + new + repeated), None)
            if index is not None:
                self._offered.pop(index, None)
                self._offered[index] = None
            return index

    def count_confirmed(self, statuses: list[Status]) -> tuple[int, int]:
        """Return the numbers of confirmed training and held-out frames."""
        counts = Counter(
            frame.split == "train"
            for frame, status in zip(self.store.frames, statuses, strict=True)
            if status == "confirmed"
        )
        return counts[True], counts[False]

    def get_held_out_target(self) -> int:
        return min(HELD_OUT_TARGET, len(self._held_out_order))

    def run_round(self) -> Iterator[None]:
        """Run one round of the learner on the current labels, yielding between its steps."""
        pool, _ = self._list_pending(self.store.get_statuses())
        confirmed = self.store.get_confirmed_frames()
        return self.learner.run_round(confirmed, pool, self.store.classes)

    @contextmanager
    def learn_in_background(self, seed: int) -> Iterator[None]:
        is_stopping = threading.Event()
        thread = threading.Thread(target=self._run_rounds, args=(seed, is_stopping), daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_stopping.set()
            self._has_changes.set()
            thread.join()

    def _run_rounds(self, seed: int, is_stopping: threading.Event) -> None:
        torch.manual_seed(seed)
        try:
            while not is_stopping.is_set():
                self._has_changes.clear()
                for _ in self.run_round():
                    if is_stopping.is_set():
                        return
                if self.learner.is_idle and not is_stopping.is_set():
                    self._has_changes.wait()
        except Exception as error:  # labelling by hand must remain possible
            self.has_learner_failed = True
            is_bug = not isinstance(error, SurgsynthError)
            logger.warning("No more boxes will be proposed: %s", error, exc_info=is_bug)

    def _list_pending(self, statuses: list[Status]) -> list[list[int]]:
        """Return the training and the held-out frames that need labels, each evenly spread."""
        is_editable = self.store.list_editable()
        return [
            [index for index in order if statuses[index] == "pending" and is_editable[index]]
            for order in (self._training_order, self._held_out_order)
        ]

    def _choose_candidate(self, candidates: list[int], training_count: int) -> int:
        """Until features are cached, the evenly spread order provides the variety."""
        summaries = dict(self.learner.summaries)
        confirmed = self.store.get_confirmed_frames()
        training = {index: frame for index, frame in confirmed.items() if frame.split == "train"}
        visited = [summaries[i].embedding for i in {*training, *self._offered} if i in summaries]
        embeddings = {
            index: summaries[index].embedding for index in candidates if index in summaries
        }
        if not (visited and embeddings):
            return candidates[0]
        is_uncertainty_used = training_count >= VARIED_FRAME_COUNT
        predictions = self.learner.snapshot.predictions if is_uncertainty_used else {}
        return choose_frame(embeddings, visited, predictions, training.values())
