import pytest

from surgsynth import SurgsynthError
from surgsynth.synthesis.methods.latent_diffusion.config import LatentDiffusionConfig
from surgsynth.training.budget import Budget
from tests.helpers import ROOT, write_tree


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", "\ufeffwidth = 32\r\nlearning-rate = 1e-2\r\n"),
        ("a.YAML", "# mine\nWidth: 32\n\nlearning_rate: 1e-2"),
        ("a.json", '{"width": 32, "learning_rate": 0.01}'),
    ],
)
def test_each_format_gives_the_same_settings(tmp_path, name, text):
    config = LatentDiffusionConfig.read(write_tree(tmp_path, {name: text}) / name)
    assert config == LatentDiffusionConfig(width=32, learning_rate=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widht = 32", "unknown setting 'widht'. Did you mean 'width'"),
        ("minutes = 3", "Pass it as `minutes`"),
        ("batch = 0", "batch: Input should be greater"),
        ("learning_rate = nan", "learning_rate"),
        ("width: 32", "line 1"),
    ],
)
def test_invalid_setting_is_named_in_error(tmp_path, text, message):
    with pytest.raises(SurgsynthError, match=rf"a\.toml.*{message}"):
        LatentDiffusionConfig.read(write_tree(tmp_path, {"a.toml": text}) / "a.toml")


def test_stored_config_overrides_class_defaults():
    assert LatentDiffusionConfig.read(
        {"batch": 2}, defaults={"width": 32}
    ) == LatentDiffusionConfig(width=32, batch=2)


def test_docs_list_every_setting_with_its_default():
    docs = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    for name, field in LatentDiffusionConfig.model_fields.items():
        assert f"| `{name}` | {field.default} |".lower() in docs.lower()


@pytest.mark.parametrize("budget", [{"minutes": 0}, {"minutes": float("nan")}, {"steps": -1}])
def test_budget_must_be_positive(budget):
    with pytest.raises(SurgsynthError, match="above zero"):
        Budget(**budget)


def test_time_limit_ends_run_but_step_limit_sets_schedule():
    budget = Budget(minutes=1, steps=100)
    assert (budget.get_spent_fraction(10, 60), budget.get_progress(10, 60)) == (1, 0.1)
