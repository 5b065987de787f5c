import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from surgsynth.core.size import Size
from surgsynth.models.spec import ModelSpec
from surgsynth.synthesis.methods.latent_diffusion.config import LatentDiffusionConfig
from surgsynth.synthesis.methods.latent_diffusion.grid import Grid, Windows
from surgsynth.synthesis.methods.latent_diffusion.latent_mixing import mix_latents
from surgsynth.synthesis.methods.latent_diffusion.network import LatentDiffusionNetwork

SIZES = st.builds(Size, st.integers(16, 1024), st.integers(16, 1024))


@given(SIZES)
def test_output_has_the_requested_size(size):
    spec = ModelSpec(task="synthesis", method="fast", size=size, seed=0, config={})
    network = LatentDiffusionNetwork(spec, LatentDiffusionConfig(width=16))
    noise = torch.zeros(1, *network.noise_shape)
    with torch.no_grad():
        frames = network(noise, torch.zeros(1, dtype=torch.long), torch.zeros(1, 0, 5))
    assert frames.shape == (1, 3, size.height, size.width)


@given(SIZES)
def test_window_covers_the_same_region_in_cells_and_in_pixels(size):
    grid = Grid.from_size(size)
    cells = torch.arange(2.0 * grid.rows * grid.columns).view(2, 1, grid.rows, grid.columns)
    windows = Windows.sample(grid, 2)
    expected = F.interpolate(windows.crop(cells), scale_factor=grid.cell_size)
    assert windows.crop(F.interpolate(cells, scale_factor=grid.cell_size)).equal(expected)


def create_latent(*tool_rows):
    latent = torch.zeros(1, 4, 16, 16)
    latent[:, :, list(tool_rows)] = 5
    return latent


def test_mixing_swaps_tools_and_preserves_their_count():
    torch.manual_seed(0)
    latent = create_latent(1, 13)
    other = create_latent(2, 14)
    empty = create_latent()
    is_allowed = torch.tensor([[True]])
    mixed = mix_latents(latent, other, is_allowed)
    assert any((mixed - create_latent(*rows)).abs().mean() < 0.05 for rows in ((1, 14), (2, 13)))
    assert mix_latents(latent, other, ~is_allowed).equal(latent)
    assert mix_latents(latent, latent, is_allowed).equal(latent)
    assert mix_latents(latent, empty, is_allowed).equal(latent)
    assert mix_latents(empty, latent, is_allowed).equal(empty)
