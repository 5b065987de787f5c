import pytest

from surgsynth.errors import DataError
from surgsynth.io.text import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    ["", "é", "€", "Müller", "file,case\na.mp4,Šimek\n", "0,1\n" * 100_000 + "pinça"],
    ids=lambda text: ascii(text[-8:]),
)
def test_text_round_trips_without_warnings(tmp_path, caplog, encoding, text):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text
    assert not caplog.records


def test_line_endings_are_normalized(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a\r\nb\rc\n")
    assert read_text(tmp_path / "a.txt") == "a\nb\nc\n"


def test_binary_file_is_rejected(tmp_path):
    (tmp_path / "a.txt").write_bytes(bytes(range(256)))
    with pytest.raises(DataError, match=r"a\.txt is not UTF-8"):
        read_text(tmp_path / "a.txt")
