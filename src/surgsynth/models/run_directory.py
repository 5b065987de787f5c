"""The files of a training run, and the record that a resumed run must match."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from surgsynth.errors import OutputError
from surgsynth.models.spec import ModelSpec
from surgsynth.utils.documents import Document
from surgsynth.utils.filesystem import PathLike, require_empty


class SourceLocation(BaseModel):
    paths: list[str]
    layout: str | None


class RunRecord(Document):
    """The content of `run.json`. Only `spec` and `data` are compared on resume."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: str = "surgsynth-run"
    version: int = 1
    spec: ModelSpec = Field(alias="recipe")
    data: dict[str, list[str]]
    """A digest of each frame, by its role in training."""
    target: SourceLocation | None = None
    """A translator's target footage, which evaluation uses as its default reference."""
    sources: list[str] = []
    """The paths of the training data, for the copy check and the leakage check."""
    text_masked: bool = False
    """Whether burned-in text was masked in the training frames."""
    single_instance_classes: list[str] = []
    """Classes with at most one box in every training frame."""


class RunDirectory:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.record_path = self.path / "run.json"
        self.checkpoint_path = self.path / "checkpoint.safetensors"
        self.best_model_path = self.path / "model.safetensors"
        self.last_model_path = self.path / "last.safetensors"
        self.preview_directory = self.path / "previews"
        self.tensorboard_directory = self.path / "tensorboard"
        self.log_path = self.path / "log.csv"
        self.curves_path = self.path / "curves.png"

    def read_record(self) -> RunRecord | None:
        """Return None for a new run. Raise if the directory holds anything but a resumable run."""
        if not self.record_path.is_file():
            require_empty(self.path)
            return None
        record = RunRecord.parse(self.record_path.read_bytes(), self.record_path)
        if self.best_model_path.exists() and not self.checkpoint_path.exists():
            raise OutputError(
                f"{self.path} has a model but no {self.checkpoint_path.name} to resume from. "
                "Choose a new directory for `out`."
            )
        return record

    def read_source_paths(self) -> list[str]:
        """Return `RunRecord.sources`, or nothing for a model file with no record beside it."""
        path = self.record_path
        if self.path.is_file():
            path = self.path.with_name(path.name)
        return RunRecord.parse(path.read_bytes(), path).sources if path.is_file() else []

    def check_resumable(self, record: RunRecord) -> None:
        """Raise if the stored run has other data or another spec than `record`."""
        stored = self.read_record()
        if stored and (difference := _describe_difference(stored, record)):
            raise OutputError(
                f"{self.path} holds a different run: {difference}. "
                "Repeat its arguments to resume it, or choose a new directory for `out`."
            )


def _describe_difference(stored: RunRecord, requested: RunRecord) -> str | None:
    for role in stored.data | requested.data:
        old_digests = stored.data.get(role, [])
        new_digests = requested.data.get(role, [])
        if len(old_digests) != len(new_digests):
            return f"it has {len(old_digests)} {role} frames, not {len(new_digests)}"
        if changed_count := sum(map(str.__ne__, old_digests, new_digests)):
            content = "annotations" if role == "labelled" else "content or order"
            return (
                f"the {content} of {changed_count} of its {len(old_digests)} {role} frames changed"
            )
    old_values, new_values = (
        {**vars(record.spec), "config": None, **record.spec.config}
        for record in (stored, requested)
    )
    for key, old_value in old_values.items():
        if old_value != new_values.get(key):
            return (
                f"it has {key} {_format_value(old_value)}, not {_format_value(new_values.get(key))}"
            )
    return None


def _format_value(value: object) -> str:
    return "none" if value in ({}, [], None) else str(value)
