"""Sharding of one job, with one output directory, across the ranks that torchrun started."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from surgsynth.data.sources import FrameSource
from surgsynth.runtime.device import Runtime
from surgsynth.utils.filesystem import STAGING_DIRECTORY, stage_directory


@contextmanager
def stage_shared_directory(directory: Path, runtime: Runtime) -> Iterator[Path]:
    """Like `stage_directory`, but all ranks write, and it commits when all have finished."""
    with (
        stage_directory(directory)
        if runtime.is_main_process
        else nullcontext(directory / STAGING_DIRECTORY) as staging_directory
    ):
        runtime.barrier()
        yield staging_directory
        runtime.barrier()
    runtime.barrier()


def get_source_shard(sources: Sequence[FrameSource], runtime: Runtime) -> list[FrameSource]:
    """Divide images evenly, and assign each video, largest first, to the least loaded rank."""
    file_sizes = {source.path: source.path.stat().st_size for source in sources if source.video}
    loads = runtime.world_size * [0]
    ranks = {}
    for path in sorted(file_sizes, key=file_sizes.__getitem__, reverse=True):
        ranks[path] = loads.index(min(loads))
        loads[ranks[path]] += file_sizes[path]
    shards = (
        replace(source, image_frames=runtime.get_shard(source.image_frames)) for source in sources
    )
    return [
        shard for shard in shards if shard.image_frames or ranks.get(shard.path) == runtime.rank
    ]
