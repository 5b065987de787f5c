"""Resolving `count`, `seed` and `seeds` to one seed for each frame."""

import re
from collections.abc import Sequence

from surgsynth.errors import ParameterError
from surgsynth.utils.seeds import MAX_FRAME_COUNT, check_count, check_seed


def resolve_frame_seeds(
    count: int | None, seed: int, seeds: Sequence[int] | str | None, default_count: int
) -> Sequence[int]:
    if seeds is None:
        check_seed(seed)
        count = default_count if count is None else count
        check_count(count)
        # Each `seed` has a disjoint range, so two sets share no frame.
        return range(seed * MAX_FRAME_COUNT, seed * MAX_FRAME_COUNT + count)
    if count is not None or seed:
        raise ParameterError("`seeds` lists every frame, so omit `count` and `seed`.")
    if isinstance(seeds, int):
        raise ParameterError(f"`seeds` must be a sequence such as [{seeds}], not {seeds}.")
    values = list(dict.fromkeys(_parse_seeds(seeds) if isinstance(seeds, str) else map(int, seeds)))
    if not values:
        raise ParameterError("`seeds` must contain at least one integer.")
    if min(values) < 0:
        raise ParameterError(f"`seeds` must be at least 0, not {min(values)}.")
    return values


def _parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*-\s*", "-", text))):
        match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        values = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not values:
            raise ParameterError(
                f"`seeds` must be integers and ranges such as 3,17,40-45, not {part!r}."
            )
        if len(seeds) + len(values) > MAX_FRAME_COUNT:
            raise ParameterError(f"`seeds` exceeds the limit of {MAX_FRAME_COUNT:,} frames.")
        seeds += values
    return seeds
