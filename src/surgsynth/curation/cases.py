"""Grouping of input files into cases: the patients or phantoms that must not span splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from surgsynth.core.types import Split
from surgsynth.curation.case_table import CaseRow, read_case_table
from surgsynth.curation.samples import Sample
from surgsynth.data.sources import FrameSource
from surgsynth.errors import DataError, format_items
from surgsynth.io.file_index import list_path_aliases, normalize_path
from surgsynth.io.filenames import get_source_names, make_printable


@dataclass(frozen=True)
class Case:
    name: str
    split: Split | None = None
    class_name: str | None = None


def infer_cases(
    sources: Sequence[FrameSource], subdirectories_are_classes: bool
) -> dict[Path, Case]:
    """Map each file to its subdirectory, else its input directory if several, else its source."""
    by_root = defaultdict(list)
    for source in sources:
        by_root[source.root].append(source)
    names = get_source_names(
        {path: source.root for source in sources for path in (source.path, source.root)}
    )
    cases: dict[Path, Case] = {}
    for group in by_root.values():
        depth = _count_common_levels([source.subdirectories for source in group])
        for source in group:
            subdirectory = source.subdirectories[depth] if source.subdirectories else None
            if subdirectories_are_classes:
                case = Case(names[source.path], class_name=subdirectory)
            else:
                case_path = source.root if len(by_root) > 1 else source.path
                case = Case(make_printable(subdirectory) if subdirectory else names[case_path])
            cases |= dict.fromkeys(source.frame_paths, case)
    return cases


def match_case_table(
    sources: Sequence[FrameSource], table_path: Path, notes: list[str] | None = None
) -> dict[Path, Case]:
    """Map each file to its case in the table, and append the columns that were used to `notes`.

    A row names a file or a directory by any suffix of its path. The most specific match is used.
    """
    rows, column_notes = read_case_table(table_path)
    if notes is not None:
        notes += column_notes
    row_by_name = _index_rows(rows)
    table_splits = _collect_splits(rows)

    cases = {}
    unmatched_paths = []
    input_splits: dict[str, dict[Split, Path]] = defaultdict(dict)
    split_by_path = {path: source.split for source in sources for path in source.frame_paths}
    for path, input_split in split_by_path.items():
        names = (name for ancestor in (path, *path.parents) for name in list_path_aliases(ancestor))
        row = next((row_by_name[name] for name in names if name in row_by_name), None)
        if row is None:
            unmatched_paths.append(path)
            continue
        if not row.case:
            raise DataError(f"{row.location} has no case for {path}. Fill in {row.case_header!r}.")
        cases[path] = Case(row.case, table_splits.get(row.case))
        if input_split and row.case not in table_splits:
            input_splits[row.case].setdefault(input_split, path)
    if unmatched_paths:
        examples = format_items(unmatched_paths, max_count=3)
        raise DataError(f"{table_path} has no case for {examples}. Add a row for each file.")
    for case, path_by_split in input_splits.items():
        if len(path_by_split) > 1:
            examples = format_items(f"{path} in {split}" for split, path in path_by_split.items())
            raise DataError(
                f"The input has the case {case} in several splits: {examples}. "
                f"Select one in a 'split' column of {table_path}."
            )
    return cases


def assign_cases(samples: Sequence[Sample], case_by_path: Mapping[Path, Case]) -> None:
    """Set each sample's case and class, and its split if the case has one."""
    for sample in samples:
        case = case_by_path[sample.source]
        sample.case = case.name
        sample.split = case.split or sample.split
        sample.class_name = case.class_name
        frame = sample.image_frame
        # In a synthetic dataset, or in one that has splits, the category is a class and not a case.
        if frame and (frame.origin or (sample.split and not case.split)):
            sample.class_name = frame.category


def _index_rows(rows: Sequence[CaseRow]) -> dict[str, CaseRow]:
    """Map each path in the table, and each unambiguous suffix of one, to its row."""
    by_path: dict[str, CaseRow] = {}
    for row in sorted(rows, key=lambda row: not row.case):
        first_row = by_path.setdefault(normalize_path(row.file), row)
        if row.case and row.case != first_row.case:
            raise DataError(
                f"{row.location}: {row.file} is already in the case {first_row.case}. "
                "If two files have that name, prefix each with its directory."
            )
    # A path that was written on another machine has a different prefix, but the same suffix.
    by_suffix: dict[str, dict[str, CaseRow]] = defaultdict(dict)
    for path, row in by_path.items():
        for suffix in list_path_aliases(Path(path)):
            by_suffix[suffix][row.case] = row
    for suffix, row_by_case in by_suffix.items():
        if len(row_by_case) == 1:
            by_path.setdefault(suffix, *row_by_case.values())
    return by_path


def _collect_splits(rows: Sequence[CaseRow]) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for row in rows:
        if row.case and row.split and splits.setdefault(row.case, row.split) != row.split:
            raise DataError(
                f"{row.location}: the case {row.case} is in two splits, {splits[row.case]} and "
                f"{row.split}. Rows with the same {row.case_header!r} must have the same split."
            )
    return splits


def _count_common_levels(paths: Sequence[tuple[str, ...]]) -> int:
    """Count the leading directories that contain all cases, as `videos` in `videos/patient1`."""
    depth = 0
    while all(len(parts) > depth + 1 and parts[depth] == paths[0][depth] for parts in paths):
        depth += 1
    return depth
