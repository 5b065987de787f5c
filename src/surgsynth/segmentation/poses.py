"""Which classes may be mirrored or freely rotated, and random poses within those rules."""

import cmath
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from surgsynth.core.size import Size
from surgsynth.core.types import Boxes
from surgsynth.data.class_rules import (
    ClassOrder,
    find_class_orders,
    find_handed_classes,
    find_single_instance_classes,
)
from surgsynth.segmentation.cutouts import Cutout, Transform

FIXED_RIG_CONCENTRATION = 0.9
"""The mean resultant length of all shaft directions, above which no class rotates freely."""
LIMITED_ROTATION = math.radians(10)
FREE_LOG_SCALE = 0.4
MIN_LOG_SCALE = 0.1
FREE_SHIFT = 0.08
MIN_SHIFT = 0.02
"""Standard deviations of the position, as fractions of the frame's shorter side."""


class PoseRules(BaseModel):
    """What a composite must preserve. Each list holds class names."""

    mirrored: list[str]
    rotated: list[str]
    single_instance: list[str]
    orders: list[ClassOrder]

    @classmethod
    def from_data(cls, layouts: Sequence[Boxes], cutouts: Sequence[Cutout]) -> Self:
        names = {box.name for boxes in layouts for box in boxes}
        symmetric = sorted(names - find_handed_classes(layouts))
        concentration = abs(sum(cutout.direction for cutout in cutouts)) / max(1, len(cutouts))
        return cls(
            mirrored=symmetric,
            rotated=symmetric if concentration < FIXED_RIG_CONCENTRATION else [],
            single_instance=find_single_instance_classes(layouts),
            orders=find_class_orders(layouts),
        )


class PoseDistribution:
    """The poses of one class: those of its real instances, rotated about the view's center."""

    def __init__(self, cutouts: Sequence[Cutout], rules: PoseRules, size: Size) -> None:
        self._cutouts = cutouts
        self._may_mirror = cutouts[0].class_name in rules.mirrored
        if cutouts[0].class_name in rules.rotated:
            self._max_rotation = math.pi
            self._max_log_scale = FREE_LOG_SCALE
            self._position_std = FREE_SHIFT * min(size)
        else:
            self._max_rotation = LIMITED_ROTATION
            scale_std = np.log([math.hypot(*cutout.box_size) for cutout in cutouts]).std()
            self._max_log_scale = np.clip(scale_std, MIN_LOG_SCALE, FREE_LOG_SCALE)
            position_std = np.std([cutout.position for cutout in cutouts])
            self._position_std = max(float(position_std) / 2, MIN_SHIFT * min(size))

    def sample_transform(
        self, cutout: Cutout, fov_center: complex, rng: np.random.Generator
    ) -> Transform:
        """Move `cutout` to about the position and direction of a random instance."""
        reference = self._cutouts[int(rng.integers(len(self._cutouts)))]
        rotation = cmath.exp(1j * rng.uniform(-self._max_rotation, self._max_rotation))
        scale = math.exp(rng.uniform(-self._max_log_scale, self._max_log_scale))
        shift = self._position_std * complex(*rng.normal(size=2))
        is_mirrored = self._may_mirror and rng.random() < 0.5
        direction = cutout.direction.conjugate() if is_mirrored else cutout.direction
        factor = scale * rotation * reference.direction / direction
        return Transform(factor, fov_center + rotation * reference.position + shift, is_mirrored)
