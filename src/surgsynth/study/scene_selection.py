"""Finding the scenes of each source, and sampling those that a study shows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from surgsynth.data.sources import StereoOptions, find_sources
from surgsynth.errors import DataError, ParameterError, format_items
from surgsynth.io.tables import normalize_header
from surgsynth.study.manifest import REAL, WARM_UP
from surgsynth.study.protocol import Protocol
from surgsynth.study.stimuli import Scene
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)


ScenesBySource = dict[str, list[Scene]]


def parse_method_paths(
    synthetic: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
) -> dict[str, Path]:
    """Return the paths by method name.

    Method names appear in reports. A default name therefore never derives from the path, which
    may identify a patient.
    """
    if isinstance(synthetic, Mapping):
        methods = [(name, Path(path)) for name, path in synthetic.items()]
    else:
        arguments = ensure_list(synthetic)
        methods = []
        for position, argument in enumerate(arguments, 1):
            name, _, path = str(argument).partition("=")
            if not path or Path(argument).exists():
                path = str(argument)
                name = "synthetic"
                if len(arguments) > 1:
                    name += f"-{position}"
                    logger.info("%s is named %s. Use NAME=PATH to choose a name.", path, name)
            methods.append((name, Path(path).expanduser()))
    names = [name for name, _ in methods]
    name_counts = Counter(map(normalize_header, [REAL, WARM_UP, "", *names]))
    if not names or max(name_counts.values()) > 1:
        raise ParameterError(
            f"`synthetic` needs one or more methods with unique names other than {REAL} and "
            f"{WARM_UP}, as in ours=PATH, but the names are {names}."
        )
    return dict(methods)


def find_scenes(path: PathLike, stereo: StereoOptions) -> list[Scene]:
    """Name each scene by its relative path, so that names match across methods."""
    scenes = []
    for source in find_sources([path], stereo).require_readable().sources:
        for frame in [None] if source.video else source.iter_frames():
            stem = (frame.source if frame else source.path).stem
            scenes.append(Scene("/".join([*source.subdirectories, stem]), source, frame))
    return scenes


def select_scenes(
    methods: ScenesBySource, real: list[Scene], protocol: Protocol, limit: int | None, seed: int
) -> ScenesBySource:
    """Sample up to `limit` scenes per method, and then the real controls and the warm-ups."""
    if protocol.paired:
        methods = _intersect_scenes(methods)
    sources = {name: _sample_scenes(scenes, limit, seed) for name, scenes in methods.items()}
    warm_ups = _sample_scenes(real, protocol.warm_ups, seed)
    if not real and protocol.warm_ups:
        logger.warning("The study has no warm-ups, because `real` is not set.")
    if not protocol.paired:
        controls = [scene for scene in real if all(scene is not other for other in warm_ups)]
        if not controls:
            raise ParameterError(
                f"This protocol needs real items as controls, but `real` has {len(real)} items "
                f"and the warm-ups use {len(warm_ups)}."
            )
        sources[REAL] = _sample_scenes(controls, max(map(len, sources.values())), seed)
    return sources | ({WARM_UP: warm_ups} if warm_ups else {})


def _sample_scenes(scenes: list[Scene], count: int | None, seed: int) -> list[Scene]:
    """The indices depend only on the length and the seed, so paired lists stay aligned."""
    indices = np.random.default_rng(seed).permutation(len(scenes))[:count]
    return [scenes[index] for index in sorted(indices)]


def _intersect_scenes(methods: ScenesBySource) -> ScenesBySource:
    """Keep the scenes whose name occurs in every method, in the first method's order."""
    if len(methods) < 2:
        raise ParameterError(
            "A paired protocol needs two or more methods, but `synthetic` has one."
        )
    names = [scene.name for scene in next(iter(methods.values()))]
    if all(len(scenes) == 1 for scenes in methods.values()):  # these pair regardless of name
        return {method: [replace(scene, name=names[0])] for method, (scene,) in methods.items()}
    scenes_by_name = {}
    for method, scenes in methods.items():
        name_counts = Counter(scene.name for scene in scenes)
        duplicates = [name for name, count in name_counts.items() if count > 1]
        if duplicates:
            raise DataError(
                f"{method} has several files for {format_items(duplicates, 3)}. Keep one per scene."
            )
        scenes_by_name[method] = {scene.name: scene for scene in scenes}
        names = [name for name in names if name in name_counts]
    if not names:
        raise DataError(f"No file has the same name in all of {format_items(methods)}.")
    skipped_count = sum(len(scenes) - len(names) for scenes in methods.values())
    if skipped_count:
        logger.warning("Skipped %d files whose scene is missing from a method.", skipped_count)
    return {method: [scenes_by_name[method][name] for name in names] for method in methods}
