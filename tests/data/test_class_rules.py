import pytest

from surgsynth.core.types import Box
from surgsynth.data.class_rules import ClassOrder, find_class_orders, find_handed_classes


def make_box(name, x, y=0.5):
    return Box(name, x - 0.05, y - 0.05, x + 0.05, y + 0.05)


@pytest.mark.parametrize("name", ["left_tip", "Right hand", "tipRight", "LEFT", "tip-l", "R_jaw"])
def test_class_named_for_a_side_is_handed(name):
    assert find_handed_classes([(make_box(name, 0.5),)]) == {name}


@pytest.mark.parametrize("name", ["grasper", "Clipper", "bright spot", "Irrigator"])
def test_other_names_are_not_handed(name):
    assert not find_handed_classes([(make_box(name, 0.5),)])


def test_pair_is_ordered_only_if_it_is_consistent_and_usually_together():
    ordered = [(make_box("a", 0.1 * x, 0.3), make_box("b", 0.45, 0.6)) for x in range(1, 9)]
    assert find_class_orders(ordered) == [ClassOrder("a", "b", axis=1)]
    swapped = [(make_box("a", 0.4, 0.6), make_box("b", 0.45, 0.3))]
    assert not find_class_orders(ordered + 3 * swapped)
    assert not find_class_orders(ordered + 9 * [(make_box("a", 0.5),)])
