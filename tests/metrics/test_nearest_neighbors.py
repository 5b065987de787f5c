import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from surgsynth.core.size import Size
from surgsynth.data.procedural.scene import Scene
from surgsynth.metrics import nearest_neighbors
from surgsynth.metrics.near_duplicates import CopyFinder, compute_descriptors
from surgsynth.metrics.nearest_neighbors import compute_channel_sums, find_nearest_neighbors


@given(st.integers(0, 999), st.integers(4, 30), st.integers(1, 70), st.booleans())
def test_pruned_search_matches_brute_force(seed, count, height, is_batched):
    rng = np.random.default_rng(seed)
    intensities = rng.integers(156, size=(count + 5, 1, 1, 3))
    frames = (intensities + rng.integers(100, size=(count + 5, height, 50, 3))).astype(np.uint8)
    grays = frames.mean(3).reshape(len(frames), -1)
    expected = cdist(grays, grays[5:], "cityblock") / grays.shape[1]
    references = compute_channel_sums(frames[5:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            nearest_neighbors, "MAX_REFERENCE_BYTES", 700 * height if is_batched else 2**30
        )
        neighbors = find_nearest_neighbors(compute_channel_sums(frames[:5]), references)
        self_neighbors = find_nearest_neighbors(references, references)
    assert neighbors.distances == pytest.approx(np.sort(expected[:5])[:, :3])
    assert neighbors.distances == pytest.approx(
        np.take_along_axis(expected[:5], neighbors.indices, 1)
    )
    assert self_neighbors.distances == pytest.approx(np.sort(expected[5:])[:, 1:4])


def test_shifted_mirrored_and_relit_copies_are_distinguished_from_unseen_frames():
    renders = [Scene(index % 5, Size(128, 96)).render_frame(1.7 * index) for index in range(60)]
    training = [render.left for render in renders[::3]]
    held_out = [render.left for render in renders[1::3]]
    finder = CopyFinder(map(compute_descriptors, training), map(compute_descriptors, held_out))
    rng = np.random.default_rng(0)
    for index, frame in enumerate(training):
        copy = np.roll(frame[:, :: (-1) ** index], rng.integers(-12, 13, 2), (0, 1)) / 255
        copy = copy ** rng.uniform(0.7, 1.4) * rng.uniform(0.6, 1, 3) * 255
        copy = (copy + rng.normal(0, 2, copy.shape)).clip(0, 255).astype(np.uint8)
        match = finder.find_nearest(compute_descriptors(copy))
        assert (match.training_index, match.is_mirrored) == (index, index % 2)
        assert finder.is_copy(match)
    # Frames of one patient without tools are expected near-duplicates, so they are excluded.
    unseen = [render.left for render in renders[2::3] if render.boxes] + [np.zeros_like(frame)]
    assert len(unseen) > 12
    assert sum(map(finder.is_copy, finder.find_matches(map(compute_descriptors, unseen)))) <= 1
