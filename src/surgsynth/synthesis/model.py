"""A trained image generator, loaded for inference."""

from collections.abc import Sequence
from pathlib import Path

from surgsynth.metrics.near_duplicates import CopyFinder
from surgsynth.models.model import Model
from surgsynth.runtime.device import Runtime
from surgsynth.synthesis.copy_filter import create_copy_finder, find_reference_frames
from surgsynth.synthesis.network import GeneratorNetwork
from surgsynth.synthesis.results import GeneratedImages
from surgsynth.synthesis.sampler import Sampler
from surgsynth.utils.filesystem import PathLike
from surgsynth.utils.logging import get_logger
from surgsynth.utils.sequences import ensure_list

logger = get_logger(__name__)

UNMASKED_TEXT_WARNING = (
    "The model was trained without text masking, so its samples may show any text that was burned "
    "into its training frames."
)


class ImageGenerator(Model[GeneratorNetwork]):
    """Generates synthetic frames as arrays. Load one with `surgsynth.load_model`."""

    task = "synthesis"

    def __init__(self, path: PathLike, runtime: Runtime) -> None:
        super().__init__(path, runtime)
        self._absolute_path = self.path.absolute()  # the working directory may change
        self._copy_finders: dict[tuple[Path, ...], CopyFinder] = {}

    def generate(
        self,
        count: int | None = None,
        *,
        seed: int = 0,
        seeds: Sequence[int] | str | None = None,
        category: str | None = None,
        layouts: PathLike | None = None,
        truncation: float = 1.0,
        real: PathLike | Sequence[PathLike] = (),
        keep_copies: bool = False,
    ) -> GeneratedImages:
        """Generate the frames that `surgsynth.generate` writes for the same arguments.

        Near copies of training frames are withheld and replaced, with at most 8 attempts for each
        frame, so the result may be shorter than `count`. The training frames are read on the first
        call, and again only if `real` changes.

        Args:
            count: The number of frames, from 1 to 1,000,000. It defaults to the number of
                `layouts`, or else to 100.
            seed: Selects a set of frames. Sets with different seeds share no frame.
            seeds: The seeds of individual frames, instead of `count` and `seed`: integers, or text
                such as "3,17,40-45". Near copies among them are not replaced.
            category: The class of every frame. By default, classes have their training frequencies.
            layouts: A labelled dataset or a directory of YOLO label files, whose boxes are used in
                turn. By default, a box-conditioned model jitters its stored training layouts.
            truncation: From 0 to 2. Below 1, it trades diversity for fidelity.
            real: The locations of the training frames, if they or the model have moved.
            keep_copies: Whether to skip the copy check. Treat such frames as patient data.

        Returns:
            A sequence of results, each with an RGB `uint8` `image` of shape [height, width, 3] and
            its `seed`. With box conditioning, each also has `boxes_xyxy` and `class_names`.

        Raises:
            ParameterError: An argument is invalid, or needs conditioning that the model lacks.
            DataError: A training frame is missing, so the copy check cannot run.
            TrainingError: Every sample was a near copy.
        """
        sampler = Sampler(self, count, seed, seeds, category, layouts, truncation)
        finder = None if keep_copies else self._get_copy_finder(ensure_list(real))
        samples, rejected_count = sampler.map_samples(lambda sample: sample, finder)
        if not self.header.text_masked:
            logger.warning(UNMASKED_TEXT_WARNING)
        return GeneratedImages(samples, withheld=rejected_count, checked=not keep_copies)

    def _get_copy_finder(self, real: Sequence[PathLike]) -> CopyFinder:
        key = tuple(Path(path).absolute() for path in real)
        if key not in self._copy_finders:
            references = find_reference_frames(self._absolute_path, self.header, real)
            self._copy_finders = {key: create_copy_finder(references, self.header)}
        return self._copy_finders[key]
