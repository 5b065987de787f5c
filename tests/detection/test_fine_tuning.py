import shutil

import pytest
import torch

from surgsynth import ParameterError, evaluate_detection, load_model, train_detection

FROZEN_CONFIG = {"learning_rate": 1e-9, "reviews": 1}


def rename_classes(data, directory, class_names):
    copy = shutil.copytree(data, directory, ignore=shutil.ignore_patterns("classes.txt", "*.yaml"))
    (copy / "classes.txt").write_text("\n".join(class_names))
    return copy


def test_fine_tuning_starts_from_the_parent_and_learns_a_new_class(
    tmp_path, detector_run, boxed_data
):
    data = rename_classes(boxed_data, tmp_path / "data", ["left_tip", "right_hook", "unused"])
    result = train_detection(data, tmp_path / "run", start_from=detector_run, steps=60)
    assert not result.undertrained
    classes = evaluate_detection(result.run, data).classes
    assert min(classes["left_tip"]["ap50"], classes["right_hook"]["ap50"]) > 0.5


@pytest.mark.parametrize("method", ["fast", "dinov2", "yolov5n"])
def test_output_rows_follow_class_names(tmp_path, scene_data, method):
    options = {"method": method, "steps": 1}
    parent = train_detection(scene_data, tmp_path / "parent", **options).run
    data = rename_classes(scene_data, tmp_path / "data", ["right_tip", "hook", "left_tip"])
    child = train_detection(
        data, tmp_path / "child", start_from=parent, seed=1, config=FROZEN_CONFIG, **options
    ).run
    old, new = (load_model(run).network for run in (parent, child))
    for name in (name for name in old.class_parameters if name.endswith("weight")):
        old_rows, new_rows = (
            network.get_parameter(name).unflatten(0, (network.anchor_count, -1))
            for network in (old, new)
        )
        torch.testing.assert_close(new_rows[:, :-3], old_rows[:, :-2])
        torch.testing.assert_close(new_rows[:, [-1, -3]], old_rows[:, -2:])


def test_parent_of_another_method_is_refused(tmp_path, detector_run, boxed_data):
    with pytest.raises(ParameterError, match="Fine-tune it with the same method"):
        train_detection(boxed_data, tmp_path, method="dinov2", start_from=detector_run)
