"""The registry of methods for all tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from torch import nn

from surgsynth.errors import ParameterError, format_items
from surgsynth.models.config import MethodConfig

TASKS = ("synthesis", "detection", "translation")


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """How to build and train the networks of one method.

    Attributes:
        task: "synthesis", "detection" or "translation".
        name: The value of `method` that selects it.
        config_class: Its hyperparameters.
        network_class: Called as `network_class(spec, config)` to build the network that is saved.
        method_class: The task's `Method` subclass, or its path as "module:name". A path keeps
            training code from being imported for inference.
        min_steps: A model with fewer training steps is reported as undertrained.
    """

    task: str
    name: str
    config_class: type[MethodConfig]
    network_class: Callable[..., nn.Module]
    method_class: type | str
    min_steps: int = 0

    def load_method_class(self) -> Any:
        """Return `method_class`, importing it if it is a path."""
        is_path = isinstance(self.method_class, str)
        return resolve_name(str(self.method_class)) if is_path else self.method_class


_methods: dict[str, dict[str, MethodSpec]] = {task: {} for task in TASKS}


def register_method(method: MethodSpec) -> None:
    """Make a method available to the `train_*` functions and to `load_model` in this process.

    Args:
        method: Its `name` must be new within its `task`.

    Raises:
        ParameterError: The task is unknown, or the name is registered already.
    """
    if method.task not in TASKS:
        raise ParameterError(f"`task` must be one of {format_items(TASKS)}, not {method.task!r}.")
    if method.name in get_methods(method.task):
        raise ParameterError(f"The {method.task} method {method.name!r} is registered already.")
    _methods[method.task][method.name] = method


def get_methods(task: str) -> dict[str, MethodSpec]:
    """Return a task's methods by name, or none for an unknown task."""
    if task not in TASKS:
        return {}
    import_module(f"surgsynth.{task}.methods")  # registers the built-in methods
    return _methods[task]


def get_method(task: str, name: str) -> MethodSpec:
    """Return the method that a caller's `method` argument names."""
    methods = get_methods(task)
    if name not in methods:
        raise ParameterError(f"`method` must be one of {format_items(methods)}, not {name!r}.")
    return methods[name]
