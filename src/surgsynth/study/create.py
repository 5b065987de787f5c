"""`surgsynth study create`: write a blinded study directory."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from surgsynth.core.size import Size
from surgsynth.data.burned_in.masking import MaskedText, MaskLog, format_masked_text
from surgsynth.data.sources import StereoOptions
from surgsynth.errors import ParameterError, format_counts, format_items
from surgsynth.io.tables import normalize_header, open_table_writer
from surgsynth.reports.result import Result, Table
from surgsynth.study.answer_key import apply_key_table, build_items
from surgsynth.study.answer_store import create_answer_database
from surgsynth.study.manifest import DEFAULT_PORT, MANIFEST_FILE, Reader, Study
from surgsynth.study.protocol import Protocol
from surgsynth.study.randomization import generate_order
from surgsynth.study.scene_selection import find_scenes, parse_method_paths, select_scenes
from surgsynth.study.stimuli import Scene, StimulusFormat
from surgsynth.study.text_mask import compute_text_mask
from surgsynth.utils.concurrency import map_with_prefetch
from surgsynth.utils.filesystem import PathLike, stage_directory
from surgsynth.utils.logging import get_logger
from surgsynth.utils.progress import track_progress
from surgsynth.utils.seeds import check_seed
from surgsynth.web.server import LOOPBACK

logger = get_logger(__name__)

MAX_READERS = 1000
MAX_ITEMS = 5000


@dataclass(frozen=True)
class CreatedStudy(Result):
    """The outcome of `create_study`.

    Attributes:
        out: The study directory.
        size: The width and height of one view of every item, in pixels.
        items: The number of items from each source.
        readers: The reader names.
        links: The secret URL of each reader, for the default host and port of `serve_study`.
        masked_text: The regions of burned-in text. Each is masked in every item.
    """

    out: Path
    size: Size
    items: dict[str, int]
    readers: list[str]
    links: list[str]
    masked_text: list[MaskedText]

    def get_summary_parts(self) -> list[str | Table]:
        """Return the item counts, the table of links and the command that serves the study."""
        return [
            f"The study has {format_counts(self.items)} items at {self.size}.",
            [("Reader", "Link"), *zip(self.readers, self.links, strict=True)],
            f"Start it with: surgsynth study serve {self.out}",
        ]


def create_study(
    synthetic: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
    out: PathLike,
    *,
    real: PathLike | None = None,
    readers: int | str | Mapping[str, int] = 2,
    protocol: PathLike | Mapping[str, Any] = "microscope",
    key: PathLike | None = None,
    items: int | None = None,
    size: int | str | None = None,
    stereo: str | None = None,
    swap_eyes: bool = False,
    keep_text: bool = False,
    seed: int = 0,
) -> CreatedStudy:
    """Create a blinded reader study of the images or clips of one or more methods.

    Args:
        synthetic: Each method's images or clips: a path, a list of paths or "NAME=PATH" strings,
            or a mapping from name to path. An unnamed method is called "synthetic", or among
            several "synthetic-N", where N is its 1-based position.
        out: A new or empty directory.
        real: Real images or clips, for the controls and the warm-ups.
        readers: The number of readers in every group, or the numbers by group name, as a mapping
            or as "experts=3,students=5". The total is from 1 to 1000.
        protocol: "microscope" (Torkamani-Azar et al.), "stereo" (Engelhardt et al.), a TOML, YAML
            or JSON file, or a mapping with the same content.
        key: A CSV or .xlsx table of the correct answers for each scene.
        items: The maximum number of items to sample from each source. A study holds up to 5000.
        size: The size of one view, as its longer dimension or "WxH". The default is the size of
            the smallest source, up to 1920.
        stereo: The stereo layout of the sources, such as "side-by-side". The default is the
            layout in each file's metadata.
        swap_eyes: Whether the sources store the right view first.
        keep_text: Whether to keep burned-in text, which is otherwise masked.
        seed: The seed of the item sample and the presentation orders. Links never depend on it.

    Returns:
        The item counts and each reader's link.

    Raises:
        ParameterError: An argument is invalid, or does not suit the protocol.
        DataError: The sources differ in format, or the answer key is invalid.
    """
    check_seed(seed)
    if items is not None and items < 1:
        raise ParameterError(f"`items` must be at least 1, not {items}.")
    study_protocol = Protocol.read(protocol)
    stereo_options = StereoOptions.from_arguments(stereo, None, 0, swap_eyes)
    reader_counts = _parse_reader_counts(readers, study_protocol.groups)
    method_paths = parse_method_paths(synthetic)
    methods = {name: find_scenes(path, stereo_options) for name, path in method_paths.items()}
    real_scenes = find_scenes(real, stereo_options) if real else []
    sources = select_scenes(methods, real_scenes, study_protocol, items, seed)
    scenes = [scene for source in sources.values() for scene in source]
    if len(scenes) > MAX_ITEMS:
        raise ParameterError(f"{len(scenes)} items exceed the limit of {MAX_ITEMS}. Set `items`.")
    stimulus_format = StimulusFormat.from_sources(list(sources.values()), size)
    if protocol == "stereo" and not stimulus_format.is_stereo:
        raise ParameterError("`protocol='stereo'` needs two views. Set `stereo` to their layout.")
    study = Study(
        protocol=study_protocol,
        seed=seed,
        size=stimulus_format.size,
        is_stereo=stimulus_format.is_stereo,
        has_clips=stimulus_format.clip_seconds is not None,
        items=[],
        readers=[],
    )
    for name, source in sources.items():
        study.items += build_items(name, source, study.protocol.questions)
    if key is not None:
        apply_key_table(Path(key), study.items, study.protocol)
    _drop_questions_without_choices(study.protocol)
    _add_readers(study, reader_counts)

    mask_log = MaskLog()
    with stage_directory(Path(out)) as directory:
        if not keep_text:
            text_mask = compute_text_mask(scenes, stimulus_format, mask_log)
            stimulus_format = replace(stimulus_format, text_mask=text_mask)
        for line in format_masked_text(mask_log.entries):
            logger.info(line)
        _write_study(directory, study, scenes, stimulus_format)
    return CreatedStudy(
        out=Path(out),
        size=study.size,
        items={name: len(source) for name, source in sources.items()},
        readers=[reader.name for reader in study.readers],
        links=[reader.build_link(f"http://{LOOPBACK}:{DEFAULT_PORT}") for reader in study.readers],
        masked_text=mask_log.entries,
    )


def _parse_reader_counts(
    readers: int | str | Mapping[str, int], groups: list[str]
) -> dict[str, int]:
    if isinstance(readers, Mapping):
        readers = ",".join(f"{group}={count}" for group, count in readers.items())
    counts: dict[str, int] = {}
    for entry in re.split("[,;]", str(readers)):
        name, _, count_text = entry.rpartition("=")
        name = normalize_header(name)
        matching_groups = [group for group in groups if name in ("", normalize_header(group))]
        if not matching_groups or not re.fullmatch(r"\s*\d{1,9}\s*", count_text):
            raise ParameterError(
                f"`readers` must be a count, or a count per group as in {groups[0]}=3, not "
                f"{entry!r}. The groups are: {format_items(groups)}."
            )
        counts |= dict.fromkeys(matching_groups, int(count_text))
    total = sum(counts.values())
    if not 1 <= total <= MAX_READERS:
        raise ParameterError(f"`readers` must total from 1 to {MAX_READERS}, not {total}.")
    return counts


def _drop_questions_without_choices(protocol: Protocol) -> None:
    questions = protocol.questions
    names = [
        question.name
        for question in questions
        if question.kind == "choice" and not question.choices
    ]
    if names:
        logger.warning("Not asked, because no `key` has their choices: %s.", format_items(names))
        protocol.questions = [question for question in questions if question.name not in names]


def _add_readers(study: Study, reader_counts: Mapping[str, int]) -> None:
    for group, count in reader_counts.items():
        for index in range(count):
            order = generate_order(
                study.items, study.protocol.paired, study.seed, len(study.readers)
            )
            token = secrets.token_hex(16)
            reader = Reader(name=f"{group}-{index + 1}", group=group, token=token, order=order)
            if not study.get_questions(reader, order[-1]):
                raise ParameterError(f"`protocol` has no question for the group {group}.")
            study.readers.append(reader)


def _write_study(
    directory: Path, study: Study, scenes: Sequence[Scene], stimulus_format: StimulusFormat
) -> None:
    def write_media(index: int) -> None:
        stimulus_format.write_scene(scenes[index], study.get_media_path(directory, index))

    study.get_media_path(directory, 0).parent.mkdir()
    writes = map_with_prefetch(write_media, range(len(scenes)))
    list(track_progress(writes, "Blinding", len(scenes)))
    names = [question.name for question in study.protocol.questions]
    with open_table_writer(directory / "answer_sheet.csv", ["reader", "item", *names]) as write_row:
        for reader in study.readers:
            for index in range(len(scenes)):
                write_row([reader.name, index + 1, *len(names) * [""]])
    with open_table_writer(directory / "scenes.csv", ["scene", "source", "file"]) as write_row:
        for scene_id, item in zip(study.scene_ids, study.items, strict=True):
            write_row([scene_id, item.source, item.scene])
    create_answer_database(directory)
    (directory / MANIFEST_FILE).write_bytes(study.encode())
