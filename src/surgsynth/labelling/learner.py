"""The detector that learns from confirmed frames, in rounds of a few seconds."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from surgsynth.core.types import Boxes, Detection, Frame, ImageArray
from surgsynth.data.class_rules import find_single_instance_classes
from surgsynth.data.deduplication import compute_thumbnail_signature, find_matches
from surgsynth.data.digests import compute_file_digest
from surgsynth.detection.model import Detector
from surgsynth.errors import DataError
from surgsynth.labelling.encoders import FeatureEncoder, create_encoder
from surgsynth.labelling.head import MIN_SCORE, ProposalHead
from surgsynth.labelling.scoring import Score, compute_score, count_tip_matches
from surgsynth.labelling.selection import Embedding, interleave_indices
from surgsynth.labelling.training import MAX_VIEW_COUNT, HeadTrainer
from surgsynth.utils.logging import get_logger
from surgsynth.utils.sequences import subsample_evenly

logger = get_logger(__name__)

MIN_TRAINING_FRAMES = 2
"""With boxes, before the head proposes any."""
PROPOSAL_CONFIDENCE = 0.2
"""Below the default of `detect`, since deleting a box is quicker than drawing one."""
MAX_POOL_SIZE = 512
MAX_SCORED_FRAMES = 100
STEPS_PER_ROUND = 40
ROUNDS_PER_CHANGE = 3
"""Training goes on for this many rounds after the last new view."""
COMPARISON_LENGTH = 10
"""The number of recent frames on which the head must beat the initial detector."""


class _EncodedFrame(NamedTuple):
    features: Tensor
    initial_detections: list[Detection]
    is_known: bool
    """Whether the initial detector trained on the frame."""


class _Summary(NamedTuple):
    embedding: Embedding
    signature: ImageArray


@dataclass(frozen=True)
class Snapshot:
    """What a round publishes to other threads."""

    revision: int = 0
    head: ProposalHead | None = None
    single_instance_classes: Sequence[str] = ()
    uses_initial_detector: bool = False
    training_count: int = 0
    predictions: Mapping[int, list[Detection]] = field(default_factory=dict)
    score: Score | None = None

    @property
    def can_propose(self) -> bool:
        return self.uses_initial_detector or self.head is not None


class Learner:
    """One thread calls `run_round`. Any thread may read `snapshot` and request proposals."""

    def __init__(
        self, frames: Sequence[Frame], initial_detector: Detector | None, device: torch.device
    ) -> None:
        self.snapshot = Snapshot(uses_initial_detector=initial_detector is not None)
        self.is_idle = False
        """Whether the last round found nothing to do."""
        self.summaries: dict[int, _Summary] = {}
        self._frames = list(frames)
        self._initial_detector = initial_detector
        self._device = device
        self._cache: dict[int, _EncodedFrame] = {}
        self._unreadable: set[int] = set()
        self._trainer: HeadTrainer | None = None
        self._training: Mapping[int, Frame] = {}
        self._remaining_rounds = 0
        self._head_advantages: deque[int] = deque(maxlen=COMPARISON_LENGTH)

    def is_cached(self, index: int) -> bool:
        return index in self._cache

    def propose_boxes(self, index: int) -> Boxes:
        """This takes milliseconds if the frame `is_cached`."""
        snapshot = self.snapshot
        if not snapshot.can_propose:
            return ()
        return _select_confident(self._predict(snapshot, index, self._encode_frame(index)))

    def run_round(
        self, confirmed: Mapping[int, Frame], pool: Sequence[int], classes: Sequence[str]
    ) -> Iterator[None]:
        """Train, encode more frames, and publish. Yield often, so that the caller can stop.

        `pool` holds the frames that may be offered next, in order of priority.
        """
        training = {index: frame for index, frame in confirmed.items() if frame.split == "train"}
        held_out = [index for index in confirmed if index not in training]
        held_out = subsample_evenly(held_out, MAX_SCORED_FRAMES)
        pool = pool[:MAX_POOL_SIZE]
        if new_indices := [index for index in training if index not in self._training]:
            self._compare_detectors({index: training[index] for index in new_indices})
        selected = subsample_evenly(list(training), MAX_VIEW_COUNT)

        self._cache = {i: self._cache[i] for i in (*held_out, *pool) if i in self._cache}
        uncached = [index for index in (*held_out, *pool) if index not in self._cache]
        unseen = [index for index in selected if index not in self.summaries]
        missing = [i for i in interleave_indices(unseen, uncached) if i not in self._unreadable]
        for index in missing[: self._encoder.images_per_round]:
            try:
                self._encode_frame(index)
            except DataError as error:
                logger.warning("%s", error)
                self._unreadable.add(index)
            yield

        if training != self._training:
            self._remaining_rounds = ROUNDS_PER_CHANGE
        self._training = training
        frames = [training[index] for index in selected if index in self.summaries]
        if sum(bool(frame.boxes) for frame in frames) < MIN_TRAINING_FRAMES:
            self._trainer = None
            self._remaining_rounds = 0
        else:
            yield from self._train_head(frames, classes)
        self._publish({index: confirmed[index] for index in held_out}, pool)
        self.is_idle = not self._remaining_rounds and len(missing) <= self._encoder.images_per_round

    @cached_property
    def _encoder(self) -> FeatureEncoder:
        return create_encoder(self._frames, self._device)

    def _encode_frame(self, index: int) -> _EncodedFrame:
        if encoded := self._cache.get(index):
            return encoded
        frame = self._frames[index]
        image = frame.load_image()
        features = self._encoder.encode_image(image)
        encoded = _EncodedFrame(features, [], is_known=False)
        if detector := self._initial_detector:
            detections = detector.predict(image, MIN_SCORE).to_normalized()
            is_known = compute_file_digest(frame.path) in detector.header.training_digests
            encoded = _EncodedFrame(features, detections, is_known)
        embedding = self._encoder.compute_embedding(features)
        self.summaries[index] = _Summary(embedding, compute_thumbnail_signature(image))
        self._cache[index] = encoded
        return encoded

    def _train_head(self, frames: Sequence[Frame], classes: Sequence[str]) -> Iterator[None]:
        if not self._trainer or self._trainer.head.classes != classes:
            self._trainer = HeadTrainer(self._encoder, classes)
        self._trainer.set_frames(frames)
        for _ in range(self._encoder.images_per_round):
            if self._trainer.add_view():
                self._remaining_rounds = ROUNDS_PER_CHANGE
            yield
        if self._remaining_rounds:
            self._remaining_rounds -= 1
            for step_index in range(STEPS_PER_ROUND):
                self._trainer.run_step(lr_scale=1 - step_index / STEPS_PER_ROUND)
                yield

    def _compare_detectors(self, frames: Mapping[int, Frame]) -> None:
        """Record how many fewer errors the head makes, on `frames` that it has not trained on."""
        snapshot = self.snapshot
        for index, frame in frames.items():
            if snapshot.head and self._initial_detector and (encoded := self._cache.get(index)):
                candidates = encoded.initial_detections, self._run_head(snapshot, index, encoded)
                initial_errors, head_errors = (
                    sum(count_tip_matches([(frame, _select_confident(detections))])[1:])
                    for detections in candidates
                )
                self._head_advantages.append(initial_errors - head_errors)

    def _publish(self, held_out: Mapping[int, Frame], pool: Sequence[int]) -> None:
        head = copy.deepcopy(self._trainer.head).eval() if self._trainer else None
        is_head_better = head is not None and sum(self._head_advantages) > 0
        layouts = (frame.boxes or () for frame in self._training.values())
        snapshot = Snapshot(
            revision=self.snapshot.revision + 1,
            head=head,
            single_instance_classes=find_single_instance_classes(layouts),
            uses_initial_detector=self._initial_detector is not None and not is_head_better,
            training_count=len(self._trainer.frames) if self._trainer else 0,
        )
        if snapshot.can_propose:
            predictions = {
                index: self._predict(snapshot, index, self._cache[index])
                for index in (*held_out, *pool)
                if index in self._cache
            }
            results = [
                (held_out[index], _select_confident(predictions[index]))
                for index in self._exclude_exposed([i for i in held_out if i in predictions])
            ]
            snapshot = replace(snapshot, predictions=predictions, score=compute_score(results))
        self.snapshot = snapshot

    def _exclude_exposed(self, indices: Sequence[int]) -> list[int]:
        """Drop held-out frames that duplicate a training frame, or that the initial model saw."""
        queries, references = (
            [self.summaries[index].signature for index in group if index in self.summaries]
            for group in (indices, self._training)
        )
        return [
            index
            for index, match in zip(indices, find_matches(queries, references), strict=True)
            if match is None and not self._cache[index].is_known
        ]

    def _predict(self, snapshot: Snapshot, index: int, encoded: _EncodedFrame) -> list[Detection]:
        if snapshot.uses_initial_detector:
            return encoded.initial_detections
        return self._run_head(snapshot, index, encoded)

    def _run_head(self, snapshot: Snapshot, index: int, encoded: _EncodedFrame) -> list[Detection]:
        assert snapshot.head is not None
        size = self._frames[index].size
        return snapshot.head.predict_boxes(encoded.features, size, snapshot.single_instance_classes)


def _select_confident(detections: Sequence[Detection]) -> Boxes:
    return tuple(box for box, score in detections if score >= PROPOSAL_CONFIDENCE)
