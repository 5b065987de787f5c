"""What `label` saves a scripted labeller, who answers from a dataset's existing labels."""

import shutil
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from playwright.sync_api import sync_playwright

from benchmarks.measuring import print_table
from benchmarks.subsets import write_subset
from surgsynth import evaluate_detection, label, open_dataset, train_detection
from surgsynth.core.types import Boxes, Frame
from surgsynth.io.splits import select_held_out_split
from surgsynth.labelling.scoring import count_tip_matches
from surgsynth.labelling.session import Session
from surgsynth.labelling.store import open_store
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import require_empty

LABELLING_SECONDS = 0.5
_TIME_NEXT_FRAME = """key => new Promise((resolve) => {
    const start = performance.now();
    const resolveAfterPaint = () => requestAnimationFrame(() => resolve(performance.now() - start));
    new MutationObserver(resolveAfterPaint).observe(
        document.getElementById("frame-name"), { childList: true });
    document.dispatchEvent(new KeyboardEvent("keydown", { key }));
})"""


def run_benchmark(
    data: Path,
    out: Path,
    count: int = 30,
    split: str = "val",
    seed: int = 0,
    score: bool = True,
    compare: bool = False,
    latency: bool = False,
    method: str = "fast",
    device: str = "auto",
) -> None:
    """Label COUNT training frames of DATA in the order that `label` offers them.

    One round of background training runs for each frame. The background detector is scored on
    SPLIT, and OUT/chosen/data receives the frames. --compare trains METHOD on them and on twice as
    many evenly spaced frames. --latency only times the page, in Chromium.
    """
    require_empty(out)
    runtime = Runtime.create(device)
    dataset = open_dataset(data)
    held_out_split = select_held_out_split(dataset, split)
    frames = [*dataset.split("train"), *dataset.require_split(held_out_split)]
    answers = _copy_without_labels(frames, dataset.root, out / "unlabelled")
    if latency:
        rows = _measure_latency(out / "unlabelled", dataset.classes, count, device)
    else:
        torch.manual_seed(seed)
        with open_store(out / "unlabelled") as store:
            store.add_classes(dataset.classes)
            session = Session(store, None, runtime.device)
            originals = [answers[frame.path] for frame in store.frames]
            chosen, rows = _label_frames(session, originals, count)
            if score:
                rows += _score_detector(session, originals)
        held_out = dataset.split("val") + dataset.split("test")
        chosen_data, _ = write_subset(
            replace(dataset, frames=(*chosen, *held_out)), count, out / "chosen"
        )
        if compare:
            even_data, _ = write_subset(dataset, 2 * count, out / "even")
            for name, subset in (
                (f"{count} chosen", chosen_data),
                (f"{2 * count} even", even_data),
            ):
                run = subset.with_name("run")
                train_detection(subset, run, method=method, seed=seed, device=device)
                result = evaluate_detection(run, subset, split=split, device=device)
                rows.append([f"{method} on {name} frames: mAP@0.5", f"{result.map50:.3f}"])
                rows.append([f"{method} on {name} frames: tip F1", f"{result.tip_f1:.3f}"])
    print_table(runtime, [["Metric", "Value"], *rows])


def _copy_without_labels(frames: Sequence[Frame], root: Path, directory: Path) -> dict[Path, Frame]:
    """Return the original of each copy."""
    answers = {}
    for frame in frames:
        name = "_".join(frame.path.relative_to(root).parts)
        path = directory.absolute() / "images" / frame.split / name
        path.parent.mkdir(parents=True, exist_ok=True)
        answers[shutil.copyfile(frame.path, path)] = frame
    return answers


def _label_frames(
    session: Session, answers: Sequence[Frame], count: int
) -> tuple[list[Frame], list[list[str]]]:
    """Accept each proposal whose center is in a label of its class, and draw the other labels."""
    chosen: list[Frame] = []
    totals = Counter[str]()
    start_time = time.process_time()
    while len(chosen) < count and (index := session.choose_next_frame()) is not None:
        answer = answers[index]
        proposals = session.propose_boxes(index) or ()
        boxes, drawn_count, deleted_count = _correct_proposals(answer, proposals)
        session.save_frame(index, session.store.read_frame(index).version, "confirmed", boxes)
        if answer.split == "train":
            chosen.append(answer)
            totals["Training frames"] += 1
            totals["  that needed one key"] += drawn_count == deleted_count == 0
            totals["  boxes drawn"] += drawn_count
            totals["  proposals accepted"] += len(boxes) - drawn_count
            totals["  proposals deleted"] += deleted_count
        else:
            totals["Held-out frames"] += 1
            totals["  held-out boxes drawn"] += drawn_count
        list(session.run_round())
    round_seconds = (time.process_time() - start_time) / session.learner.snapshot.revision
    rows = [[name, str(total)] for name, total in totals.items()]
    return chosen, [*rows, ["CPU seconds for each round", f"{round_seconds:.1f}"]]


def _correct_proposals(answer: Frame, proposals: Boxes) -> tuple[Boxes, int, int]:
    """Return the boxes to save, and how many were drawn and deleted. No box is adjusted."""
    remaining = list(proposals)
    boxes = []
    for target in answer.boxes or ():
        frame = replace(answer, boxes=(target,))
        match = next((box for box in remaining if count_tip_matches([(frame, (box,))]).f1), None)
        boxes.append(remaining.pop(remaining.index(match)) if match else target)
    accepted_count = len(proposals) - len(remaining)
    return tuple(boxes), len(boxes) - accepted_count, len(remaining)


def _score_detector(session: Session, answers: Sequence[Frame]) -> list[list[str]]:
    counts = count_tip_matches(
        (frame, session.learner.propose_boxes(index))
        for index, frame in enumerate(answers)
        if frame.split != "train"
    )
    return [
        ["F1 by tip position", f"{counts.f1:.3f}"],
        ["  found, spurious, missed", ", ".join(map(str, counts))],
    ]


def _measure_latency(
    directory: Path, classes: Sequence[str], count: int, device: str
) -> list[list[str]]:
    """Time from the key that confirms a frame to the paint of the next, while training runs."""
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    milliseconds = []
    with (
        label(directory, classes=classes, port=0, device=device) as served,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable) as browser,
    ):
        page = browser.new_page()
        page.goto(served.link)
        page.get_by_role("button", name="Start labelling").click()
        for _ in range(count):
            page.wait_for_selector("body[data-state=ready]")
            page.keyboard.press("b")
            time.sleep(LABELLING_SECONDS)
            milliseconds.append(page.evaluate(_TIME_NEXT_FRAME, "Enter"))
    return [
        ["Next frame: median ms", f"{statistics.median(milliseconds):.0f}"],
        ["Next frame: 95th percentile ms", f"{statistics.quantiles(milliseconds, n=20)[-1]:.0f}"],
        ["Next frame: maximum ms", f"{max(milliseconds):.0f}"],
    ]
