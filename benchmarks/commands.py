"""Time and peak memory of every command, on 100 and on 1,000 procedural frames."""

import contextlib
import io
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import print_table
from benchmarks.processes import run_command
from surgsynth import open_dataset
from surgsynth.cli.commands import app
from surgsynth.core.size import Size
from surgsynth.core.stereo import View
from surgsynth.data.frame_loader import load_frames
from surgsynth.data.procedural.dataset import write_scene_dataset
from surgsynth.io.video.writer import write_video
from surgsynth.runtime.device import Runtime
from surgsynth.utils.logging import console

SIZE = Size(256, 192)
FRAME_COUNT = 100
SCALES = (1, 10)
COMMAND_TEMPLATES = {
    "prepare": "prepare {video}",
    "train synthesis": "train synthesis {data} --steps 10",
    "generate": "generate {train_synthesis} --count {count}",
    "evaluate images": "evaluate images {data} {generate}",
    "train detection": "train detection {data} --steps 10",
    "detect": "detect {train_detection} {video}",
    "evaluate detection": "evaluate detection {train_detection} {data} --split train",
    "augment": "augment {data} --count {count} --minutes {augment_minutes}",
    "compare": "compare {data} --synthetic {augment}/synthetic --seeds 2 --steps 5",
    "train translation": "train translation {video} {data} --steps 10",
    "translate": "translate {train_translation} {video}",
    "evaluate translation": "evaluate translation {train_translation} {video} "
    "--frames {held_out_count}",
    "study create": "study create --real {data} --synthetic {generate}",
    "study report": "study report {study_create}",
    "export": "export {train_translation}",
}


def run_benchmark() -> None:
    """Time every command. "Function" excludes start-up: it is a second call in one process."""
    rows = {name: [name] for name in COMMAND_TEMPLATES}
    for scale in SCALES:
        with TemporaryDirectory() as directory:
            variables = _write_inputs(Path(directory), scale * FRAME_COUNT)
            for name, template in COMMAND_TEMPLATES.items():
                arguments = [word.format(**variables) for word in template.split()]
                suffix = ".onnx" if name == "export" else ""
                out = Path(directory, name + suffix)
                variables[name.replace(" ", "_")] = out
                process = run_command(*arguments, "--out", out)
                rows[name] += [f"{process.seconds:.1f}", f"{process.gigabytes:.2f}"]
                if scale == 1:
                    rows[name].append(f"{_time_warm_call(arguments, out):.1f}")
                console.print("  ".join(rows[name]))
    small, large = (f"{scale * FRAME_COUNT} frames: s" for scale in SCALES)
    header = ["", small, "GB", "Function: s", large, "GB"]
    print_table(Runtime.create(), [header, *rows.values()])


def _write_inputs(directory: Path, count: int) -> dict[str, object]:
    data = directory / "data"
    video = directory / "video.mp4"
    write_scene_dataset(data, SIZE, {"train": count, "val": count // 5, "test": count // 5}, count)
    frames = load_frames(open_dataset(data).split("train"), SIZE)
    write_video(video, enumerate([View(image)] for image in frames))
    return {
        "data": data,
        "video": video,
        "count": count,
        "held_out_count": count // 5,
        "augment_minutes": 0.3 + count / 1000,  # enough for `count` frames, but not for the check
    }


def _time_warm_call(arguments: list[str], out: Path) -> float:
    for call in ("first", "second"):
        call_out = out.with_stem(f"{out.stem} {call}")
        start_time = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            app([*arguments, "--out", str(call_out)], standalone_mode=False)
    return time.perf_counter() - start_time
