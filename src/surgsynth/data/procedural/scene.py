"""A procedural stereo scene of two tweezers over tissue, with exact ground truth.

Every surface is a function of the left view's coordinates. The right view evaluates the same
functions at shifted coordinates, so boxes and disparity are exact and involve no resampling.
Lengths are fractions of the frame's width.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgsynth.core.size import Size
from surgsynth.core.types import Box, Boxes, ImageArray

Appearance = Literal["tissue", "phantom"]
FloatArray = NDArray[np.floating]

CLASS_NAMES = ("left_tip", "right_tip")
_TIP_BOX_SIZE = 0.1
_WHITE = np.ones(3)


@dataclass(frozen=True)
class RenderedFrame:
    left: ImageArray
    right: ImageArray
    disparity: FloatArray
    """[height, width] in pixels. A point at x in `left` is at x - disparity in `right`."""
    boxes: Boxes
    """Centered on the tool tips, in the left view."""


class _SineNoise:
    """Smooth 2D noise of unit variance: a sum of plane waves around `frequency`."""

    def __init__(self, rng: np.random.Generator, frequency: float, count: int = 10) -> None:
        angle, self._phase = rng.uniform(0, 2 * np.pi, (2, count)).astype(np.float32)
        wavenumber = 2 * np.pi * frequency * rng.uniform(0.5, 1.5, count).astype(np.float32)
        self._wavenumber_x = wavenumber * np.cos(angle)
        self._wavenumber_y = wavenumber * np.sin(angle)

    def __call__(self, x: FloatArray, y: FloatArray) -> FloatArray:
        x, y = (np.asarray(coordinate, np.float32)[..., None] for coordinate in (x, y))
        waves = np.sin(x * self._wavenumber_x + y * self._wavenumber_y + self._phase)
        return waves.sum(-1) * (2 / waves.shape[-1]) ** 0.5


class _Tweezers(NamedTuple):
    name: str
    x: float
    y: float
    angle: float
    """The direction from the tip to the handle, in radians."""
    opening: float
    disparity: float

    def rasterize(self, x: FloatArray, y: FloatArray, blur: float) -> tuple[FloatArray, FloatArray]:
        """Return the tool's alpha and brightness at each coordinate."""
        cos = np.cos(self.angle)
        sin = np.sin(self.angle)
        axial = (x - self.x) * cos + (y - self.y) * sin
        lateral = (y - self.y) * cos - (x - self.x) * sin
        radius = 0.006 + 0.05 * np.clip(axial, 0, 0.5)
        jaw_distance = np.abs(lateral) - self.opening * np.clip(1 - axial / 0.35, 0, 1)
        signed_distance = np.hypot(jaw_distance, np.minimum(axial, 0)) - radius
        normal = np.clip(lateral / (radius + self.opening), -1, 1)
        specular = np.exp(-(((normal + 0.3 * cos) / 0.35) ** 2))
        return np.clip(0.5 - signed_distance / blur, 0, 1), 0.3 + 0.62 * specular


class Scene:
    """One patient, determined by `seed`. The tissue drifts, and the tools enter and leave."""

    def __init__(self, seed: int, size: Size) -> None:
        self._size = size
        self._height = size.height / size.width
        rng = np.random.default_rng(seed)
        self._elevation = _SineNoise(rng, 1.3)
        self._fat = _SineNoise(rng, 1.6)
        self._vessels = _SineNoise(rng, 3.0)
        self._texture = _SineNoise(rng, 14.0)
        self._trajectories = [_SineNoise(rng, 0.08, count=4) for _ in range(10)]
        self._tissue_color = np.array([0.72, 0.25, 0.24]) + rng.uniform(-0.05, 0.05, 3)
        self._cycle_offset = rng.uniform(0, 20)

    def render_frame(self, seconds: float, appearance: Appearance = "tissue") -> RenderedFrame:
        tools = self._compute_tool_poses(seconds)
        left, disparity = self._render_view(seconds, appearance, tools, view_index=0)
        right, _ = self._render_view(seconds, appearance, tools, view_index=1)
        boxes = tuple(filter(None, map(self._compute_tip_box, tools)))
        return RenderedFrame(left, right, disparity * self._size.width, boxes)

    def compute_tip_positions(self, seconds: float) -> FloatArray:
        """Return each tip's (x, y) in pixels of the left view, even if it is outside the frame."""
        tools = self._compute_tool_poses(seconds)
        return np.array([(tool.x, tool.y) for tool in tools]) * self._size.width

    def _compute_tool_poses(self, seconds: float) -> list[_Tweezers]:
        offsets = [float(noise(np.array(seconds), np.array(0.0))) for noise in self._trajectories]
        # Both tools are out of view for about 4 of every 20 seconds.
        retraction = np.clip(2.5 - abs((seconds + self._cycle_offset) % 20 - 10), 0, 1) * 1.2
        tools = []
        for index, name in enumerate(CLASS_NAMES):
            dx, dy, rotation, opening, dz = np.tanh(offsets[5 * index : 5 * index + 5])
            angle = (np.pi - 0.5, 0.5)[index] + 0.45 * rotation
            x = (0.34, 0.66)[index] + 0.11 * dx + retraction * np.cos(angle)
            y = (0.48 + 0.22 * dy) * self._height + retraction * np.sin(angle)
            tools.append(_Tweezers(name, x, y, angle, 0.011 * (1 + opening), 0.06 + 0.005 * dz))
        return tools

    def _compute_tip_box(self, tool: _Tweezers) -> Box | None:
        if not (0 < tool.x < 1 and 0 < tool.y < self._height):
            return None
        half_size = _TIP_BOX_SIZE / 2 * min(1, self._height)
        corners = np.array([tool.x, tool.y]) + np.array([[-half_size], [half_size]])
        return Box(tool.name, *np.clip(corners / [1, self._height], 0, 1).ravel().tolist())

    def _render_view(
        self, seconds: float, appearance: Appearance, tools: list[_Tweezers], view_index: int
    ) -> tuple[ImageArray, FloatArray]:
        width, height = self._size
        y, x = (np.mgrid[:height, :width] + 0.5) / width
        drift_x = 0.06 * np.sin(0.21 * seconds)
        drift_y = 0.015 * np.sin(1.5 * seconds)

        # For the right view, solve left_x - disparity(left_x) = x by fixed-point iteration.
        left_x = x
        for _ in range(1 + 4 * view_index):
            disparity = 0.03 + 0.005 * self._elevation(left_x + drift_x, y + drift_y)
            left_x = x + view_index * disparity
        color = self._shade_surface(left_x + drift_x, y + drift_y, appearance)
        color *= (1.05 - 0.9 * ((left_x - 0.5) ** 2 + (y - self._height / 2) ** 2))[..., None]
        for tool in tools:
            shadow, _ = tool.rasterize(left_x - 0.01, y - 0.03, blur=0.04)
            color *= 1 - 0.35 * shadow[..., None]
        for tool in sorted(tools, key=lambda tool: tool.disparity):
            alpha, brightness = tool.rasterize(x + view_index * tool.disparity, y, blur=1 / width)
            color = _blend_colors(color, brightness[..., None] * [0.96, 0.98, 1.0], alpha)
            disparity = np.where(alpha > 0.5, tool.disparity, disparity)
        return (np.clip(color, 0, 1) * 255).round().astype(np.uint8), disparity

    def _shade_surface(self, x: FloatArray, y: FloatArray, appearance: Appearance) -> FloatArray:
        slope = (self._elevation(x, y + 0.01) - self._elevation(x, y)) * 12
        shading = (0.85 + 0.16 * np.tanh(slope))[..., None]
        if appearance == "phantom":  # matte silicone of one color
            return shading * np.array([0.93, 0.62, 0.56])
        texture = self._texture(x, y)
        fat = np.clip(2.5 * (self._fat(x, y) + 0.12 * texture - 0.6), 0, 1)
        vessels = np.exp(-((self._vessels(x, y) / 0.13) ** 2)) * (1 - fat)
        color = _blend_colors(self._tissue_color, np.array([0.9, 0.72, 0.36]), fat)
        color = _blend_colors(color, np.array([0.42, 0.06, 0.12]), 0.7 * vessels)
        specular = np.clip(2 * (slope + 0.45 * texture - 1.7), 0, 0.85)
        return _blend_colors(color * shading * (1 + 0.03 * texture[..., None]), _WHITE, specular)


def _blend_colors(background: FloatArray, foreground: FloatArray, alpha: FloatArray) -> FloatArray:
    return background + (foreground - background) * alpha[..., None]
