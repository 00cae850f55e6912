import hashlib
import threading
import unicodedata
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from textenv.data import load_corpus, read_lines
from textenv.data.corpus import letters_and_digits
from textenv.data.download import RemoteFile
from textenv.errors import InputError

LINES = ["The café is open – come in.", "“Naïve” people don’t pay €5.", "A third line, for good measure."]
TEXT = "\n".join(LINES)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("\n", " \t\n\n  ") + "\n\n\x1a").encode(),
        TEXT.replace(" is ", "\u2028is\xa0").encode(),
        f"\x1b[1;32m{TEXT}\x1b[0m".encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert read_lines(tmp_path / "a.txt") == LINES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n\n", "is empty"),
        ("a.txt", bytes(range(256)) * 4, "not plain text"),
        ("a.txt", b"ok\n" + b"x " * 60_000, "line 2"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_corpus(tmp_path / name)


@pytest.mark.parametrize("data", ["cocoa", [], [" "], ["a", 3], {"tran": ["a"]}, {"train": "a"}, 7])
def test_bad_data_is_refused(data):
    with pytest.raises(InputError):
        load_corpus(data)


def test_a_file_is_split_so_that_no_sentence_is_in_two_splits(tmp_path):
    lines = [f"sentence {number}" for number in range(1000)]
    (tmp_path / "a.txt").write_text("\n".join(lines + [f"{line.upper()}!" for line in lines]))
    corpus = load_corpus(tmp_path / "a.txt")
    train, validation, test = (set(map(letters_and_digits, x)) for x in (corpus.train, corpus.validation, corpus.test))
    assert len(train) + len(validation) + len(test) == len(train | validation | test) == 1000
    assert 25 < len(validation) < 75
    assert 25 < len(test) < 75


def test_lists_and_folders_keep_the_splits_they_are_given(tmp_path):
    lines = [f"sentence {number}" for number in range(300)]
    assert load_corpus(lines).train == lines
    for name, text in {"train.txt": "\n".join(lines), "Dev.txt": "b", "test.txt": "c"}.items():
        (tmp_path / name).write_text(text)
    corpus = load_corpus(tmp_path)
    assert (corpus.train, corpus.validation, corpus.test) == (lines, ["b"], ["c"])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("coco", (9500, 500, 10_000)), ("coco120k", (120_000, 10_000, 10_000)), ("news20k", (18_973, 1000, 10_000))],
)
def test_the_named_sets_have_their_documented_sizes(public_data, name, sizes):
    corpus = load_corpus(name)
    assert (len(corpus.train), len(corpus.validation), len(corpus.test)) == sizes


class TestDownloads:
    CONTENT = b"a line\n"
    SHA256 = hashlib.sha256(CONTENT).hexdigest()

    @pytest.fixture
    def server(self, tmp_path, monkeypatch):
        monkeypatch.setenv("TEXTENV_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        (tmp_path / "remote.txt").write_bytes(self.CONTENT)
        with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            server.url = f"http://127.0.0.1:{server.server_port}/remote.txt"
            yield server
            server.shutdown()

    @pytest.mark.parametrize("sha256", [SHA256, None])
    def test_a_file_is_downloaded_once(self, server, tmp_path, sha256):
        file = RemoteFile("set/a.txt", server.url, sha256)
        assert file.fetch() == tmp_path / "cache/set/a.txt"
        (tmp_path / "remote.txt").unlink()
        assert file.fetch().read_bytes() == self.CONTENT

    def test_a_download_with_the_wrong_checksum_is_not_kept(self, server, tmp_path):
        with pytest.raises(InputError, match="checksum"):
            RemoteFile("set/a.txt", server.url, "0" * 64).fetch()
        assert not list((tmp_path / "cache/set").iterdir())

    def test_a_changed_file_in_the_cache_is_refused_and_left_alone(self, server):
        file = RemoteFile("set/a.txt", server.url, self.SHA256)
        path = file.fetch()
        path.write_text("edited")
        with pytest.raises(InputError, match="checksum"):
            file.fetch()
        assert path.read_text() == "edited"

    def test_with_no_network_the_error_gives_the_address_and_the_place(self, server, tmp_path):
        server.shutdown()
        server.server_close()
        with pytest.raises(InputError) as caught:
            RemoteFile("set/a.txt", server.url, self.SHA256).fetch()
        assert server.url in str(caught.value)
        assert str(tmp_path / "cache/set/a.txt") in str(caught.value)
