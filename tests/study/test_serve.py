"""The study server's HTTP interface. All answers are scripted."""

import json
import mimetypes
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest

from surgsynth import StoredFileError, create_study, report_study, serve_study
from surgsynth.study.answer_store import Answer, AnswerStore
from surgsynth.study.manifest import Study
from tests.helpers import COMMAND_PREFIX, wait_until


def put_answers(link, position, answers, query=""):
    body = answers if isinstance(answers, bytes) else json.dumps(answers).encode()
    request = Request(f"{link}/answers/{position}?{query}", body, method="PUT")
    return urlopen(request, timeout=30).status


def get_state(link):
    return json.load(urlopen(f"{link}/state"))


@pytest.fixture
def links(tmp_path, study_templates):
    shutil.copytree(study_templates.stereo, tmp_path, dirs_exist_ok=True)
    with serve_study(tmp_path, port=0) as served:
        yield served.links


def test_responses_do_not_reveal_the_source_of_an_item(links):
    items = get_state(links[0])["items"][2:]
    assert all(item == items[0] for item in items)
    assert not any(word in json.dumps(get_state(links[0])) for word in ("ours", "baseline", "001"))
    responses = [urlopen(f"{links[0]}/items/{position}") for position in range(1, 7)]
    variable_headers = {"date": "", "content-length": ""}
    assert len({str(dict(response.headers) | variable_headers) for response in responses}) == 1
    assert not {"etag", "last-modified"} & dict(responses[0].headers).keys()


def test_token_gives_access_to_one_readers_questions_and_answers(links):
    expert, student = links
    put_answers(expert, 3, {"depth": "4", "pathology": "Prolapse"})
    assert get_state(expert)["items"][2]["answers"] == {"depth": "4", "pathology": "Prolapse"}
    assert not any(item["answers"] for item in get_state(student)["items"])
    assert [question["name"] for question in get_state(student)["questions"]] == ["depth"]
    root = expert.split("/read/")[0]
    invalid_urls = [f"{expert[:-1]}{path}" for path in ("", "/state", "/items/1")]
    invalid_urls += [f"{expert}/items/0", f"{expert}/items/33", root, f"{root}/study.json"]
    for url in invalid_urls:
        with pytest.raises(HTTPError, match="404"):
            urlopen(url)


def test_last_valid_answer_is_stored_and_invalid_bodies_are_rejected(tmp_path, links):
    for depth in "445":
        assert put_answers(links[1], 3, {"depth": depth}) == 204
    for invalid_body in ({"depth": "6"}, {"depth": 4}, {"depth": "1", "realism": "3"}, b"{", b"[]"):
        with pytest.raises(HTTPError, match="400"):
            put_answers(links[1], 3, invalid_body)
    assert [answer.value for answer in AnswerStore(tmp_path).read_answers()] == ["5"]


def test_missing_database_raises_and_is_not_recreated(tmp_path, links):
    (tmp_path / "answers.sqlite").unlink()
    with pytest.raises(HTTPError, match="503"):
        put_answers(links[0], 1, {"depth": "1"})
    with pytest.raises(StoredFileError, match="restore the file"), serve_study(tmp_path, port=0):
        pass


def test_responses_contain_no_file_or_directory_name(tmp_path, study):
    directory = study.rename(tmp_path / "Jane Doe")
    with serve_study(directory, port=0) as served:
        link = served.links[0]
        paths = ["", "/state", *(f"/items/{position}" for position in range(1, 7))]
        responses = [urlopen(link + path) for path in paths]
        for file in [directory / "answers.sqlite", *directory.glob("media/*")]:
            file.unlink()
        for path in ("/state", "/items/1"):
            with pytest.raises(HTTPError, match="503") as error:
                urlopen(link + path)
            responses.append(error.value)
        content = b"".join(bytes(response.headers) + response.read() for response in responses)
    for name in (b"Jane", b"patient", b"Theatre", b"sources", b".sqlite", b".png", b".jpg"):
        assert name not in content


def test_mistyped_link_redirects_or_returns_an_explanation(links):
    link = links[0]
    for mistyped in (f"{link}/", f"{link}).", link.replace("/read/", "/raed/"), link.upper()):
        assert urlopen(mistyped).url.lower() == link
    with pytest.raises(HTTPError, match="404") as error:
        urlopen(link.replace("/read/", "/raed/")[:-1])
    assert b"matches no reader" in error.value.read()


def test_media_types_do_not_depend_on_the_registry(links, monkeypatch):
    mimetypes.guess_type("initialize.js")
    expected = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
    for suffix in expected:
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("study.js")[0] == "text/plain"
    static = links[0].split("/read/")[0] + "/static/study"
    urls = [f"{static}.js", f"{static}.css", links[0]]
    assert [urlopen(url).headers.get_content_type() for url in urls] == list(expected.values())


def test_database_works_on_a_network_share(tmp_path, links, monkeypatch):
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file://server/share{path}")
    assert put_answers(links[0], 1, {"depth": "2"}) == 204
    assert [answer.value for answer in AnswerStore(tmp_path).read_answers()] == ["2"]
    with closing(sqlite3.connect(tmp_path / "answers.sqlite")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_repeating_an_answer_supersedes_an_older_correction(tmp_path, links):
    for depth, time_ms, status in [("4", 1000, 204), ("4", 3000, 204), ("5", 2000, 200)]:
        assert put_answers(links[0], 1, {"depth": depth}, f"wall_time={time_ms}") == status
    assert [answer.value for answer in AnswerStore(tmp_path).read_answers()] == ["4"]


def test_answer_can_be_corrected_after_the_server_clock_is_set_back(tmp_path, links):
    put_answers(links[0], 1, {"depth": "4"})
    with closing(sqlite3.connect(tmp_path / "answers.sqlite")) as database, database:
        database.execute("UPDATE answers SET time = datetime('now', '+1 day')")
    put_answers(links[0], 1, {"depth": "5"})
    assert [answer.value for answer in AnswerStore(tmp_path).read_answers()] == ["5"]


def test_stereo_view_is_stored_per_answer(tmp_path, links):
    put_answers(
        links[0], 1, {"depth": "4", "realism": "2"}, "wall_time=1000&mode=rows&swapped=true"
    )
    put_answers(links[0], 1, {"depth": "1"}, "wall_time=500&mode=mono")
    item_index = Study.from_directory(tmp_path).readers[0].order[0]
    AnswerStore(tmp_path).save_answers(
        [Answer("experts-1", item_index, "realism", "3", is_imported=True)]
    )
    report_study(tmp_path)
    _, depth, realism = (tmp_path / "report/answers.csv").read_text().splitlines()
    assert depth.endswith('4,,browser,1970-01-01 00:00:01,"rows, eyes swapped"')
    assert realism.endswith(",")


def test_progress_is_logged(links, caplog):
    for position in [1, *range(1, 33)]:
        put_answers(links[1], position, {"depth": "3"})
    lines = caplog.messages
    assert len(lines) == 11
    assert lines[::10] == [f"students-1: {count} of 32 items finished." for count in (1, 32)]


def test_acknowledged_answers_of_fifty_readers_survive_a_server_kill(tmp_path, sources):
    create_study(out=tmp_path, readers=25, items=5, **sources.stereo)
    acknowledged = {}
    failures = []

    def start_server(port):
        command = [*COMMAND_PREFIX, "study", "serve", tmp_path, f"--port={port}", "--json"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
        return server, json.loads(server.stdout.readline())["links"]

    def answer_items(reader, link):
        deadline = time.monotonic() + 60
        position = 1
        while position <= len(reader.order) and time.monotonic() < deadline:
            depth = f"{position % 5 + 1}"
            try:
                put_answers(link, position, {"depth": depth})
            except (OSError, HTTPException) as error:
                failures.append(error)
                time.sleep(0.2)
            else:
                acknowledged[reader.name, reader.order[position - 1]] = depth
                position += 1

    server, links = start_server(0)
    try:
        with ThreadPoolExecutor(50) as pool:
            tasks = pool.map(answer_items, Study.from_directory(tmp_path).readers, links)
            wait_until(lambda: len(acknowledged) > 150, server)
            server.kill()
            server.wait()
            server, _ = start_server(urlsplit(links[0]).port)
            list(tasks)
    finally:
        server.kill()
    assert failures
    assert len(acknowledged) == 50 * 12
    assert {
        answer[:2]: answer.value for answer in AnswerStore(tmp_path).read_answers()
    } == acknowledged
