"""Write `runs-0.4.tar.xz`. Run it with commit 2a6288a's `src` on PYTHONPATH.

The archive holds a run of each method and conditioning on the procedural scene, interrupted after
two of four steps, and what that release computes from it. Each large tensor is replaced by a
repeated prefix of itself before it is saved, which compresses 130 MB to under 1 MB.
"""

import json
import shutil
import signal
import tarfile
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from surgsynth.data.scene import Scene
from surgsynth.data.scene_files import write_scene_dataset
from surgsynth.data.size import Size

import surgsynth
from surgsynth.detection.methods import load_detector
from surgsynth.runtime import Runtime
from surgsynth.training import archive, run, state, step

SIZE = Size(48, 32)
PERIOD = 127
LATENT_DIFFUSION = {"width": 16, "batch": 2, "sampling_steps": 2}
STYLEGAN = {"width": 8, "batch": 2, "group": 2, "mapping_depth": 1}
CYCLEGAN = {"width": 4, "blocks": 1, "history": 2}
RUNS = [
    ("synthesis", "fast", "none", LATENT_DIFFUSION),
    ("synthesis", "fast", "class", LATENT_DIFFUSION),
    ("synthesis", "fast", "boxes", LATENT_DIFFUSION),
    ("synthesis", "diffaugment", "none", STYLEGAN),
    ("synthesis", "diffaugment", "class", STYLEGAN),
    ("synthesis", "ada", "none", STYLEGAN),
    ("synthesis", "ada", "class", STYLEGAN),
    ("detection", "fast", None, {}),
    ("detection", "yolov5n", None, {"batch": 4}),
    ("translation", "fast", None, {"width": 16, "batch": 2}),
    ("translation", "cross-domain", None, CYCLEGAN),
    ("translation", "cyclegan", None, CYCLEGAN),
]
run_step = step.Stepper.__call__


def make_periodic(name, tensor):
    if not tensor.is_floating_point() or name.endswith(("layouts", "running_mean", "running_var")):
        return tensor
    values = tensor.detach().flatten()
    is_weight = name.endswith(("weight", "texture")) and not name.startswith("aides.")
    if is_weight and values.abs().max() < 0.01:  # a zero-initialized layer hides all before it
        values = values + 0.05 * torch.randn(len(values), generator=torch.manual_seed(len(values)))
    values = values.bfloat16().float()
    if not name.endswith("quantiles"):
        values = values[torch.arange(len(values)) % PERIOD]
    return values.view(tensor.shape)


def write_periodic_archive(path, tensors, header):
    archive.write_archive(path, {k: make_periodic(k, v) for k, v in tensors.items()}, header)


def run_step_and_interrupt(stepper, current, **options):
    model = stepper._state.method.model
    if model.recipe.family == "detection":  # batch-norm statistics must match the saved weights
        for name, parameter in model.named_parameters():
            parameter.data.copy_(make_periodic(name, parameter))
        for module in model.modules():
            module.momentum = 1
    losses = run_step(stepper, current, **options)
    if current.number == 1:
        signal.raise_signal(signal.SIGINT)
    return losses


def write_inputs():
    write_scene_dataset(Path("dataset"), SIZE, {"train": 10, "val": 2})
    for view in ("left", "right"):
        Path("phantom", view).mkdir(parents=True)
        for index in range(3):
            image = getattr(Scene(9, SIZE).render(index, "phantom"), view)
            Image.fromarray(image).save(f"phantom/{view}/{index}.png")


def write_outputs(task, name):
    output = f"expected/{name}"
    if task == "synthesis":
        surgsynth.generate(name, output, count=2, keep_copies=True)
    elif task == "translation":
        surgsynth.translate(name, "phantom", output)
    else:
        image = torch.from_numpy(Scene(9, SIZE).render(1).left)
        images = (image[None].movedim(-1, 1) / 127.5 - 1).contiguous()
        boxes, scores = load_detector(name, Runtime.choose("cpu", "float32"))(images)
        Path(output).mkdir(parents=True)
        save_file({"images": images, "boxes": boxes, "scores": scores}, f"{output}/raw.safetensors")


def write_run(task, method, condition, config):
    name = "-".join(filter(None, [task, method, condition]))
    train = getattr(surgsynth, f"train_{task}")
    inputs = ["phantom", "dataset"] if task == "translation" else ["dataset"]
    options = {"method": method, "steps": 4, "config": config | {"precision": "float32"}}
    options |= {"condition": condition} if condition else {}
    with (
        patch.object(step.Stepper, "__call__", run_step_and_interrupt),
        patch.object(state, "write_archive", write_periodic_archive),
        patch.object(run, "write_archive", write_periodic_archive),
        suppress(surgsynth.Interrupted),
    ):
        train(*inputs, name, **options)
    write_outputs(task, name)
    train(*inputs, shutil.copytree(name, "resumed"), **options)
    tensors = load_file("resumed/checkpoint.safetensors")
    norms = {key: float(f"{tensor.double().norm():.5g}") for key, tensor in tensors.items()}
    shutil.rmtree("resumed")
    record = {"inputs": inputs, "options": options, "resumed_norms": norms}
    Path(f"expected/{name}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    archive_path = Path(__file__).resolve().with_name("runs-0.4.tar.xz")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with TemporaryDirectory() as directory, chdir(directory):
        write_inputs()
        for arguments in RUNS:
            write_run(*arguments)
        with tarfile.open(archive_path, "w:xz") as tar:
            for path in sorted(Path().iterdir()):
                tar.add(path)
