import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from surgsynth import ResourceError, load_model, open_dataset
from surgsynth.core.types import Detection
from surgsynth.labelling import encoders, learner
from surgsynth.labelling import session as session_module
from surgsynth.labelling.scoring import compute_score, count_tip_matches
from surgsynth.labelling.selection import choose_frame, spread_indices
from surgsynth.labelling.session import Session
from surgsynth.labelling.store import open_store
from surgsynth.labelling.training import HeadTrainer
from tests.browser_helpers import poll_until
from tests.helpers import write_tree, write_untrained_model
from tests.labelling.helpers import BOX, save_boxes

CPU = torch.device("cpu")


@pytest.fixture
def store(unlabelled_scene):
    torch.manual_seed(0)
    with open_store(unlabelled_scene) as store:
        store.add_classes([])
        yield store


def test_head_learns_from_confirmed_training_frames_and_replaces_a_poor_model(
    tmp_path, store, labelled_scene, monkeypatch, with_mobilenet
):
    answers = open_dataset(labelled_scene)
    trained_paths = set()
    set_frames = HeadTrainer.set_frames

    def record_frames(trainer, frames):
        trained_paths.update(frame.path for frame in frames)
        set_frames(trainer, frames)

    monkeypatch.setattr(HeadTrainer, "set_frames", record_frames)
    model = write_untrained_model(tmp_path / "m", "detection", "yolov5n", classes={"left_tip": 1})
    session = Session(store, load_model(model), CPU)
    for index in (*range(8), *range(14, 24)):
        save_boxes(store, index, answers[index].boxes)
    save_boxes(store, 13, answers[13].boxes[:1], "draft")
    for _ in range(2):
        list(session.run_round())
    initial_snapshot = session.learner.snapshot
    for index in (8, 9, 10):
        save_boxes(store, index, answers[index].boxes)
    list(session.run_round())

    snapshot = session.learner.snapshot
    assert trained_paths == {frame.path for frame in store.frames[:11]}
    assert (initial_snapshot.uses_initial_detector, snapshot.uses_initial_detector) == (True, False)
    assert snapshot.score.frame_count == 10
    assert initial_snapshot.score.f1 < 0.1 < 0.5 < snapshot.score.f1
    assert session.propose_boxes(11)
    assert store.frames[11].boxes is None
    save_boxes(store, 14, [], "pending")
    assert session.learner.propose_boxes(14)
    assert session.propose_boxes(14) == ()


def test_varied_scene_is_learned_from_dinov2(labelled_scene):
    dataset = open_dataset(labelled_scene)
    frame = dataset[4]
    torch.manual_seed(0)
    encoder = encoders.create_encoder(dataset.frames, CPU)
    assert isinstance(encoder, encoders.DinoEncoder)
    trainer = HeadTrainer(encoder, dataset.classes)
    trainer.set_frames([frame])
    trainer.add_view()
    for step_index in range(60):
        trainer.run_step(1 - step_index / 60)
    features = encoder.encode_image(frame.load_image())
    detections = trainer.head.eval().predict_boxes(features, frame.size, dataset.classes)
    assert count_tip_matches([(frame, [box for box, _ in detections])]) == (2, 0, 0)


def test_held_out_copy_of_a_training_frame_is_not_scored(
    tmp_path, unlabelled_scene, monkeypatch, with_mobilenet
):
    images = unlabelled_scene / "images"
    shutil.copy(images / "train/0000.png", images / "val/0014.png")
    monkeypatch.setattr("surgsynth.labelling.scoring.MIN_SCORED_FRAMES", 1)
    model = write_untrained_model(tmp_path / "m", "detection", "yolov5n", classes={"tip": 1})
    with open_store(unlabelled_scene) as store:
        store.add_classes(["tip"])
        session = Session(store, load_model(model), CPU)
        for index in (0, 14, 15):
            save_boxes(store, index, [BOX])
        list(session.run_round())
    assert session.learner.snapshot.score.frame_count == 1


def test_drafts_come_first_and_held_out_frames_alternate(store, monkeypatch):
    monkeypatch.setattr(session_module, "HELD_OUT_START", 3)
    monkeypatch.setattr(session_module, "HELD_OUT_TARGET", 2)
    save_boxes(store, 5, [BOX._replace(name="left_tip")], "draft")
    save_boxes(store, 6, [], "skipped")
    session = Session(store, None, CPU)
    indices = []
    while (index := session.choose_next_frame()) is not None:
        indices.append(index)
        save_boxes(store, index, [])
    assert indices[0] == 5
    assert sorted(indices) == [index for index in range(24) if index != 6]
    assert (
        "".join(store.frames[index].split[0] for index in indices) == "tttvtv" + 9 * "t" + 8 * "v"
    )


def test_two_tabs_get_different_frames_until_none_is_left(tmp_path):
    with open_store(write_tree(tmp_path, {"a.png": None, "b.png": None})) as store:
        session = Session(store, None, CPU)
        first, second, third = (session.choose_next_frame() for _ in range(3))
    assert first == third != second


def test_labelling_continues_without_weights(store, monkeypatch, caplog):
    def raise_missing_weights(*_):
        raise ResourceError("No weights.")

    monkeypatch.setattr(learner, "create_encoder", raise_missing_weights)
    session = Session(store, None, CPU)
    with session.learn_in_background(0):
        poll_until(lambda: session.has_learner_failed)
        index = session.choose_next_frame()
        assert session.propose_boxes(index) == ()
        assert save_boxes(store, index, []).status == "confirmed"
    assert "No weights." in caplog.text


def test_every_prefix_of_the_initial_order_is_spread():
    order = spread_indices(range(100))
    assert sorted(order) == list(range(100))
    for count in (4, 10, 25):
        assert np.diff([0, *sorted(order[:count]), 99]).max() < 2.7 * 100 / count


def test_choice_is_novel_then_uncertain_then_rare(labelled_scene):
    visited, *others = np.eye(3, dtype=np.float32)
    candidates = dict(enumerate([visited, *others]))
    frames = [replace(open_dataset(labelled_scene)[0], boxes=(BOX,) * 5)]
    uncertain = [Detection(BOX, 0.5)]
    assert choose_frame(candidates, [visited, others[0]], {}, frames) == 2
    predictions = {0: uncertain, 1: [Detection(BOX, 0.99)], 2: uncertain}
    assert choose_frame(candidates, [visited], predictions, frames) == 2
    predictions = {1: uncertain, 2: [Detection(BOX._replace(name="rare"), 0.5)]}
    assert choose_frame(candidates, [visited], predictions, frames) == 2


def test_score_needs_enough_frames_and_has_an_interval(labelled_scene):
    frame = replace(open_dataset(labelled_scene)[0], boxes=(BOX,))
    assert compute_score(9 * [(frame, (BOX,))]) is None
    # Wilson's interval for 8 of 10 is 0.490 to 0.943.
    score = compute_score(8 * [(frame, (BOX,))] + 2 * [(frame, ())])
    assert score == pytest.approx((16 / 18, 0.658, 0.971, 10), abs=1e-3)
