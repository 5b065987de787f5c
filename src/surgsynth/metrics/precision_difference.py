"""The difference in average precision between two arms, over seeds and clusters of frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgsynth.metrics.arm_difference import ArmDifference
from surgsynth.metrics.average_precision import ApScores, AveragePrecision


class PrecisionDifference(NamedTuple):
    map50: ArmDifference
    map50_95: ArmDifference
    classes: dict[str, ArmDifference]
    """The difference in each class's AP@0.5."""


def compare_precisions(
    real: Sequence[AveragePrecision],
    augmented: Sequence[AveragePrecision],
    clusters: Sequence[Sequence[int]],
) -> PrecisionDifference:
    """Compare two arms of runs that were scored on the same frames.

    `clusters` partitions the indices of those frames. Each is left out of all runs in turn, so that
    difficulty which the arms share cancels.
    """
    runs = [*real, *augmented]
    weights = np.ones((len(clusters), real[0].frame_count))
    for cluster_weights, frame_indices in zip(weights, clusters, strict=True):
        cluster_weights[list(frame_indices)] = 0
    replicates = [[run.reweight_frames(row) for run in runs] for row in weights]
    target_counts = {name: matches.target_counts for name, matches in real[0].matches.items()}

    def compare_metric(class_names: Sequence[str], metric_index: int) -> ArmDifference:
        def get_scores(class_scores: Sequence[dict[str, ApScores]]) -> NDArray[np.float64]:
            """Return each run's mean over those of `class_names` that have a target."""
            names = [name for name in class_names if name in class_scores[0]]
            return np.mean([[run[name][metric_index] for name in names] for run in class_scores], 1)

        scores = get_scores([run.classes for run in runs]).tolist()
        seed_difference = ArmDifference.from_scores(scores[: len(real)], scores[len(real) :])
        has_target = np.any([target_counts[name] for name in class_names], 0)
        cluster_count = sum(bool(has_target[list(cluster)].any()) for cluster in clusters)
        differences = []
        if cluster_count > 1:  # otherwise one replicate has no target
            for replicate in replicates:
                real_scores, augmented_scores = np.split(get_scores(replicate), [len(real)])
                differences.append(augmented_scores.mean() - real_scores.mean())
        return seed_difference.add_cluster_variance(differences, cluster_count)

    class_names = list(real[0].classes)
    return PrecisionDifference(
        map50=compare_metric(class_names, 0),
        map50_95=compare_metric(class_names, 1),
        classes={name: compare_metric([name], 0) for name in class_names},
    )
