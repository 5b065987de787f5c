import json
import math

import pytest

from surgsynth import open_dataset
from surgsynth.core.size import Size
from surgsynth.detection.augment.sources import LibraryBuilder
from surgsynth.detection.augment.writer import CopyPasteWriter
from surgsynth.detection.duplicates import compute_signature, find_duplicates, read_signatures
from surgsynth.detection.leakage import SIGNATURES_FILE
from surgsynth.io.images import read_image
from surgsynth.runtime.device import Runtime
from surgsynth.segmentation.library import LIBRARY_FILE, InstrumentLibrary
from surgsynth.segmentation.segmenter import InstrumentSegmenter
from tests.captions import count_caption_pixels, render_captioned_frames
from tests.helpers import invoke_command, save_frames, write_tree


@pytest.fixture
def captioned_data(tmp_path):
    data = tmp_path / "jane-doe"
    save_frames(data / "images/train", render_captioned_frames(4, size=30))
    labels = {f"labels/train/{index:03}.txt": "0 0.5 0.5 0.2 0.2\n" for index in range(4)}
    return write_tree(data, labels | {"classes.txt": "tip\n"})


@pytest.mark.parametrize("options", [[], ["--keep-text"]])
def test_captions_are_masked_unless_kept(tmp_path, captioned_data, options):
    arguments = "--out", tmp_path / "out", "--count", 6, "--size", 128, "--json", *options
    result = json.loads(invoke_command("augment", captioned_data, *arguments).stdout)
    images = [read_image(path) for path in (tmp_path / "out/synthetic/images").iterdir()]
    assert len(images) == 6
    assert any(map(count_caption_pixels, images)) == bool(options)
    assert [entry["frame_count"] for entry in result["masked_text"]] == ([] if options else [4])
    assert "jane-doe" not in (tmp_path / "out/report.html").read_text()


def test_unlabelled_signatures_are_masked_and_match_unmasked_frames(tmp_path, captioned_data):
    frames = open_dataset(captioned_data).frames
    sources = LibraryBuilder(frames[:1], Size(64, 48), keep_text=False)
    library = sources.build_library(InstrumentSegmenter(Runtime.create("cpu")), math.inf)
    writer = CopyPasteWriter(sources, ["tip"], Size(64, 48), seed=0)
    writer.write_frames(tmp_path / "out", sources.add_hosts(library, frames[1:]), 1, math.inf)
    signatures = read_signatures(tmp_path / "out" / SIGNATURES_FILE)
    [region] = sources.mask_log.entries
    stored = InstrumentLibrary.read(tmp_path / "out" / LIBRARY_FILE)
    assert [count_caption_pixels(frame.decode().image) for frame in stored.frames] == 4 * [0]
    row = (region.y + region.height // 2) * 96 // frames[0].size.height
    start, stop = (x * 96 // frames[0].size.width for x in (region.x, region.x + region.width))
    assert len(signatures) == 3
    assert not any(signature.thumbnail[row, start + 1 : stop].any() for signature in signatures)
    queries = [compute_signature(read_image(frame.path)) for frame in frames[1:]]
    assert all(find_duplicates(queries, signatures))
