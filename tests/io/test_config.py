import pytest

from surgsynth.errors import ParameterError
from surgsynth.io.config import read_config

TEMPLATES = {"toml": "{} = 1\n{} = 2", "yaml": "{}: 1\n{}: 2", "json": '{{"{}": 1, "{}": 2}}'}


@pytest.mark.parametrize("suffix", TEMPLATES)
def test_utf16_config_with_no_break_spaces_is_read(tmp_path, suffix):
    text = TEMPLATES[suffix].format("batch", "At-Once").replace(" ", "\N{NO-BREAK SPACE}")
    path = tmp_path / f"config.{suffix}"
    path.write_text(text, "utf-16")
    assert read_config(path) == {"batch": 1, "at_once": 2}


@pytest.mark.parametrize("second_key", ["batch", "Batch"])
@pytest.mark.parametrize("suffix", TEMPLATES)
def test_duplicate_key_is_rejected(tmp_path, suffix, second_key):
    path = tmp_path / f"config.{suffix}"
    path.write_text(TEMPLATES[suffix].format("batch", second_key))
    with pytest.raises(ParameterError, match=r"'batch' appears twice|overwrite a value"):
        read_config(path)
