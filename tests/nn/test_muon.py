import torch
from hypothesis import given
from hypothesis import strategies as st

from surgsynth.nn.muon import orthogonalize


@given(st.integers(0, 99), st.integers(2, 24), st.booleans(), st.sampled_from([1e-6, 1, 1e4]))
def test_orthogonalize_keeps_singular_vectors_and_equalizes_values(seed, rows, is_tall, scale):
    matrix = scale * torch.randn(rows, 4 * rows, generator=torch.Generator().manual_seed(seed))
    matrix = matrix.T if is_tall else matrix
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    spectrum = u.T @ orthogonalize(matrix) @ vh.T
    assert (spectrum - torch.eye(rows)).abs().max() < 0.35
    assert (spectrum - spectrum.diag().diag()).abs().max() < 0.01


def test_vanishing_gradient_gives_finite_update():
    assert orthogonalize(torch.full((4, 16), 1e-14)).isfinite().all()
