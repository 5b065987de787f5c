"""Assignment of samples to the train, val and test splits, without leakage between them."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

from surgsynth.core.types import Split
from surgsynth.curation.samples import Sample
from surgsynth.io.file_index import normalize_name

GAP_SECONDS = 10
MAX_GAP_FRACTION = 0.05
"""The limit of each gap as a fraction of the case's frames, so that a short clip keeps most."""

SplitFractions = Mapping[Split, float]


def assign_splits(
    samples: Sequence[Sample], fractions: SplitFractions, seed: int, has_case_table: bool = False
) -> list[str]:
    """Set the `split` of each sample that has none, and return notes on the strategy.

    Samples in the gap between two time blocks keep `split=None`. With `has_case_table`, a case is
    split by time only if it is the only case.
    """
    cases: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        cases[normalize_name(sample.case)].append(sample)
    notes = ["The input's splits are kept."] if any(sample.split for sample in samples) else []

    # Stratify by class and by label state, so that every split gets labelled frames.
    strata: dict[tuple[str | None, bool], list[list[Sample]]] = defaultdict(list)
    for case in cases.values():
        split_counts = Counter(sample.split for sample in case if sample.split)
        if split_counts:
            _fill_split(case, split_counts.most_common(1)[0][0])
        else:
            strata[case[0].class_name, _has_labels(case)].append(case)
    has_held_out = any(sample.split in ("val", "test") for sample in samples)
    keeps_cases_intact = len(cases) > 1 and (has_case_table or (has_held_out and len(strata) == 1))
    single_cases = []
    for stratum in strata.values():
        if len(stratum) > 1:
            _split_by_case(stratum, fractions, seed)
            notes.append("Split by case: all frames of a case are in one split.")
        elif keeps_cases_intact:
            single_cases.append(stratum[0])
        else:
            _split_by_time(stratum[0], fractions)
            notes.append(
                f"{stratum[0][0].case} is one case, so it is split into consecutive blocks."
            )
    for case in sorted(single_cases, key=_has_labels, reverse=True):
        notes.append(_assign_single_case(case, samples, fractions))
    return list(dict.fromkeys(notes))


def _has_labels(samples: Iterable[Sample]) -> bool:
    return any(sample.is_labeled for sample in samples)


def _fill_split(samples: Iterable[Sample], split: Split) -> None:
    for sample in samples:
        sample.split = sample.split or split


def _assign_single_case(
    case: Sequence[Sample], samples: Sequence[Sample], fractions: SplitFractions
) -> str:
    """Assign a whole case to train, or hold it out if train is the only split so far."""
    is_train_only = {sample.split for sample in samples if sample.split} == {"train"}
    split: Split = next((name for name in fractions if is_train_only and name != "train"), "train")
    _fill_split(case, split)
    note = f"The case {case[0].case} is not divided: all of its frames are in {split}."
    if {sample.split for sample in samples if sample.is_labeled} == {"train"}:
        note += " No held-out frame has labels, so label another case to evaluate a detector."
    return note


def _split_by_case(cases: list[list[Sample]], fractions: SplitFractions, seed: int) -> None:
    """Assign cases greedily, largest first, to the split with the largest deficit.

    The last cases go to any splits that are still empty.
    """
    random.Random(seed).shuffle(cases)
    total_count = sum(map(len, cases))
    counts = dict.fromkeys(fractions, 0)
    for index, case in enumerate(sorted(cases, key=len, reverse=True)):
        empty_splits = [split for split, count in counts.items() if not count]
        if len(cases) - index <= len(empty_splits):
            split = empty_splits[0]
        else:
            split = max(counts, key=lambda split: fractions[split] * total_count - counts[split])
        counts[split] += len(case)
        _fill_split(case, split)


def _split_by_time(samples: list[Sample], fractions: SplitFractions) -> None:
    """Assign consecutive blocks, with a gap of unassigned samples at the end of each."""
    splits = list(fractions)[: len(samples)]
    held_out_counts = [max(1, round(fractions[split] * len(samples))) for split in splits[1:]]
    bounds = accumulate([0, max(1, len(samples) - sum(held_out_counts)), *held_out_counts])
    max_gap_count = max(1, round(MAX_GAP_FRACTION * len(samples)))
    for split, (start, end) in zip(splits, pairwise(bounds), strict=True):
        block = samples[start:end]
        for index, sample in enumerate(block):
            is_in_tail = index > 0 and len(block) - index <= max_gap_count and end < len(samples)
            sample.split = None if is_in_tail and _is_within_gap(sample, samples[end]) else split


def _is_within_gap(sample: Sample, boundary: Sample) -> bool:
    if sample.time is None or boundary.time is None:
        return False
    # A recorder's next file continues the previous one, although its timestamps restart at 0.
    return sample.source != boundary.source or boundary.time - sample.time < GAP_SECONDS
