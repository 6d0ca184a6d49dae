import bz2
import gzip
import hashlib
import http.server
import io
import lzma
import math
import random
import tarfile
import threading
import zipfile
from collections import Counter
from functools import partial

import pytest
import torch

from reca_search import InputError
from reca_search.tasks.language import batches, text
from reca_search.tasks.language.config import SHAKESPEARE, TextConfig
from reca_search.tasks.language.task import LanguageModelling
from tests.tasks.language.texts import sentences

TEXT = "Ça va, 世界 🙂\n" + sentences(4000)


@pytest.fixture
def prepare(tmp_path):
    def prepare(content, context=16):
        (tmp_path / "corpus.txt").write_bytes(content)
        data = TextConfig(dataset=str(tmp_path / "corpus.txt"))
        return LanguageModelling.prepare(data.model_copy(update={"context": context}), print)

    return prepare


def read_bytes(task):
    return (task.folder / text.TEXT_FILE).read_bytes()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_text_is_the_same_however_it_was_saved(prepare, monkeypatch, encoding, newline):
    expected = prepare(TEXT.encode()).summary
    monkeypatch.setattr(text, "CHUNK_BYTES", 7)  # which cuts characters and line ends in two
    task = prepare(TEXT.replace("\n", newline).encode(encoding))
    assert (read_bytes(task), task.summary) == (TEXT.encode(), expected)
    assert len(task.notes) == (newline != "\n") + ("8" not in encoding)


def test_latin_1_and_lone_carriage_returns_stay_as_they_are(prepare):
    content = ("déjà\rvu " + sentences(1000) + "\r").encode("latin-1")
    assert read_bytes(prepare(content)) == content


def archived(kind):
    content, file = TEXT.encode(), io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("corpus.txt", content)
    else:
        with tarfile.open(fileobj=file, mode="w") as archive:
            member = tarfile.TarInfo("corpus.txt")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


REFUSED = {
    "empty": (b"", "too short: it has 0 bytes"),
    "short": (b"a" * 359, "with a context of 16 it needs 360"),
    **{each.__name__: (each.compress(TEXT.encode()), "unpack it") for each in (gzip, bz2, lzma)},
    **{kind: (archived(kind), "unpack it") for kind in ("zip", "tar")},
    "random": (random.Random(0).randbytes(5000), "binary"),
    "token numbers": (bytes([byte for token in range(65) for byte in (token, 0)] * 50), "binary"),
    "pdf": (b"%PDF-1.7\n" + TEXT.encode(), "binary"),
    "cut UTF-16": (TEXT.encode("utf-16")[:-1], "damaged UTF-16"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_is_no_usable_text_is_refused_with_the_cause(prepare, kind):
    content, cause = REFUSED[kind]
    with pytest.raises(InputError, match=f"corpus.txt .*{cause}"):
        prepare(content)


def test_each_part_of_the_shortest_texts_has_a_sequence(prepare):
    for size in range(360, 380):
        assert prepare(b"a" * size).summary.test_size == 1


def test_no_sequence_leaves_its_part_and_targets_are_the_next_bytes(prepare):
    task = prepare(b"abcd" * 425 + b"mnop" * 25 + b"wxyz" * 50)
    parts = {"train": "abcd", "test": "mnop", "validation": "wxyz", "full": "abcdwxyz"}
    for part, letters in parts.items():
        sequences = task.batches(part, "cpu")
        for epoch in (sequences.evaluation(50), sequences.training(5000, 0, 1, False)):
            inputs, targets = map(torch.cat, zip(*epoch, strict=True))
            assert bytes(torch.cat([inputs, targets]).unique().tolist()).decode() == letters
            assert {*(targets - inputs).unique().tolist()} == {1, -3}


def test_the_loss_is_in_nats_per_byte_and_guessing_knows_only_their_shares(prepare):
    task = prepare(sentences(6500).encode())
    scores = task.evaluate(
        lambda inputs: torch.zeros(*inputs.shape, 256), task.batches("test", "cpu").evaluation(7)
    )
    assert scores == pytest.approx({"loss": math.log(256), "perplexity": 256}, rel=1e-5)
    shares = [count / 320 for count in Counter(sentences(6500)[5526:5846]).values()]
    assert task.summary.guessing["loss"] == pytest.approx(-sum(p * math.log(p) for p in shares))


def test_a_long_part_is_scored_on_sequences_from_all_over_it(prepare, monkeypatch):
    monkeypatch.setattr(batches, "SCORED_BYTES", 64)
    task = prepare(b" " * 9000 + b"a" * 230 + b"b" * 250 + b"c" * 250 + b"d" * 270)
    ((inputs, _),) = task.batches("validation", "cpu").evaluation(100)
    assert (bytes(inputs[:, 0].tolist()), task.summary.validation_size) == (b"abcd", 4)


def test_an_edit_changes_the_fingerprint_but_not_a_prepared_task(prepare):
    before, after = prepare(TEXT.encode()), prepare(TEXT.replace("Ça", "Ca").encode())
    assert before.summary.fingerprint != after.summary.fingerprint
    assert read_bytes(before) == TEXT.encode()


def test_the_named_text_is_taken_from_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RECA_SEARCH_DATA", str(tmp_path))
    (tmp_path / SHAKESPEARE).mkdir()
    (tmp_path / SHAKESPEARE / "input.txt").write_bytes(TEXT.encode())
    task = LanguageModelling.prepare(TextConfig(dataset="TinyShakespeare"), print)
    assert (task.summary.name, read_bytes(task)) == (SHAKESPEARE, TEXT.encode())


def test_the_named_text_is_downloaded_once(tmp_path, monkeypatch):
    (tmp_path / "input.txt").write_bytes(TEXT.encode())
    monkeypatch.setenv("RECA_SEARCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/input.txt"
        downloads = {address: hashlib.md5(TEXT.encode()).hexdigest()}
        monkeypatch.setattr("reca_search.tasks.language.task._SHAKESPEARE_DOWNLOAD", downloads)
        first = LanguageModelling.prepare(TextConfig(dataset=SHAKESPEARE), print)
        server.shutdown()
    again = LanguageModelling.prepare(TextConfig(dataset=SHAKESPEARE), print)
    assert read_bytes(first) == read_bytes(again) == TEXT.encode()
