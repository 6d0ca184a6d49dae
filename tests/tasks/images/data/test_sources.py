import gzip
import hashlib
import http.server
import pickle
import shutil
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from reca_search.cache import cache_root
from reca_search.errors import InputError
from reca_search.tasks.images.data.published import download
from reca_search.tasks.images.data.registry import IDX_FILES, SOURCES


@pytest.fixture(autouse=True)
def nothing_to_download(monkeypatch):
    """A set that a test fails to find is then an error, and never a request to its real site."""
    for name, source in SOURCES.items():
        local = {f"file:///absent/{Path(address).name}": "" for address in source.downloads}
        monkeypatch.setitem(SOURCES, name, replace(source, downloads=local))


@pytest.fixture
def idx(noise):
    """Writes the same small MNIST into any folder."""
    arrays = [a for n in (30, 10) for a in (noise(n, 28, 28), np.arange(n, dtype=np.uint8) % 10)]

    def write(folder, zipped=True):
        folder.mkdir(parents=True)
        for name, a in zip(IDX_FILES, arrays, strict=True):
            content = struct.pack(f">{a.ndim + 1}I", 0x800 + a.ndim, *a.shape) + a.tobytes()
            (folder / (name + ".gz" * zipped)).write_bytes(
                gzip.compress(content) if zipped else content
            )
        return arrays

    return write


@pytest.fixture
def cifar(noise):
    """Writes a small CIFAR in its published form, and returns its images by part and class."""

    def write(folder):
        folder.mkdir(parents=True)
        fine = "fine_" * ("100" in folder.name)
        names = ["train", "test"] if fine else [*(f"data_batch_{n}" for n in "12345"), "test_batch"]
        meta = folder / ("meta" if fine else "batches.meta")
        meta.write_bytes(pickle.dumps({f"{fine}label_names": ["ant", "bee"]}, 2))
        found = []
        for name in names:
            images, labels = noise(6, 32, 32, 3), [0, 1] * 3
            rows = images.transpose(0, 3, 1, 2).reshape(6, -1)
            batch = pickle.dumps({"data": rows, f"{fine}labels": labels}, 2)
            # The published files are older than NumPy 2.
            (folder / name).write_bytes(batch.replace(b"numpy._core", b"numpy.core"))
            part = "test" if "test" in name else "train"
            found += [(f"{part}/{['ant', 'bee'][n % 2]}", image) for n, image in enumerate(images)]
        return found

    return write


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Publishes a data set's files on a local server, which records what it is asked for."""
    requests, root = [], tmp_path / "site"

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=root)

        def log_request(self, *_):
            requests.append(self.path)

    def publish(name):
        downloads = {
            f"http://127.0.0.1:{server.server_port}/{file.name}": hashlib.md5(
                file.read_bytes()
            ).hexdigest()
            for file in sorted(root.iterdir())
        }
        monkeypatch.setitem(SOURCES, name, replace(SOURCES[name], downloads=downloads))
        return requests

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield publish
        server.shutdown()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("place", ["mnist", "MNIST/raw", "mnist/MNIST/raw"])
def test_idx_files_are_found_and_read(tmp_path, idx, prepared, stored, place, zipped):
    *_, images, labels = idx(tmp_path / "named" / place, zipped)
    data = prepared("MNIST")
    assert (data.shape, data.mirror, data.train_size) == ((1, 28, 28), False, 20)
    expected = {(image.tobytes(), str(n)) for image, n in zip(images, labels, strict=True)}
    assert set(stored(data)[2]) == expected


def test_arrays_are_resized_on_request(tmp_path, idx, prepared, stored):
    idx(tmp_path / "named/fashion_mnist")
    data = prepared("fashion_mnist", image_size=32)
    assert (data.shape, len(stored(data)[0][0][0]), data.mirror) == ((1, 32, 32), 1024, True)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_cut_off_idx_file_is_named(tmp_path, idx, prepared, zipped):
    idx(tmp_path / "named/mnist", zipped)
    (file,) = tmp_path.glob("named/mnist/t10k-images*")
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        prepared("mnist")


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_is_the_same_as_published_and_as_class_folders(tmp_path, cifar, save, prepared, name):
    published = tmp_path / "named" / SOURCES[name].folder
    images = cifar(published)
    from_batches = prepared(name)
    shutil.rmtree(published)
    for index, (place, image) in enumerate(images):
        save(tmp_path / "named" / name / place / f"{index}.png", image)
    assert prepared(name) == from_batches


def test_a_cifar_batch_cannot_run_code(tmp_path, cifar, prepared):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    cifar(tmp_path / "named/cifar-100-python")
    (tmp_path / "named/cifar-100-python/test").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match="test is damaged"):
        prepared("cifar100")
    assert not (tmp_path / "touched").exists()


def test_runs_that_start_together_download_once(tmp_path, cifar, site, prepared):
    cifar(tmp_path / "packed/cifar-100-python")
    shutil.make_archive(tmp_path / "site/cifar-100-python", "gztar", tmp_path / "packed")
    requests = site("cifar100")
    with ThreadPoolExecutor(3) as pool:
        assert {data.test_size for data in pool.map(prepared, ["cifar100"] * 3)} == {6}
    assert requests == ["/cifar-100-python.tar.gz"]


@pytest.mark.parametrize("fault", [Path.unlink, lambda file: file.write_bytes(b"\x1f\x8b")])
def test_a_failed_download_says_what_to_do_by_hand_and_that_works(
    tmp_path, idx, site, prepared, fault
):
    idx(tmp_path / "site")
    site("mnist")
    file, folder = tmp_path / "site/train-images-idx3-ubyte.gz", tmp_path / "named/mnist"
    content = file.read_bytes()
    fault(file)
    with pytest.raises(InputError, match=f"Put these files in {folder} by hand.*{file.name}"):
        prepared("mnist")
    assert not list(folder.glob("*train-images*"))
    (folder / file.name).write_bytes(content)
    assert prepared("mnist").test_size == 10


def test_an_archive_put_there_by_hand_is_used_without_writing_beside_it(tmp_path, folder, prepared):
    counts = {"train/n1/images": 3, "train/n2/images": 3, "val/images": 1}
    root = folder(counts, tmp_path / "packed/tiny-imagenet-200")
    (root / "val/val_annotations.txt").write_text("0.png\tn2\n")
    archive = Path(shutil.make_archive(tmp_path / "named/tiny-imagenet-200", "zip", root.parent))
    assert prepared("tiny_imagenet").shape == (3, 64, 64)
    assert list(archive.parent.iterdir()) == [archive]

    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"200\.zip is damaged"):
        prepared("tiny_imagenet")


@pytest.fixture
def archive(tmp_path, cifar):
    """A small CIFAR-100, packed as it is published."""
    cifar(tmp_path / "packed/cifar-100-python")
    return Path(
        shutil.make_archive(tmp_path / "named/cifar-100-python", "gztar", tmp_path / "packed")
    )


def test_cifar_unpacks_on_a_python_without_tar_filters(archive, prepared, monkeypatch):
    extractall = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda tar, path: extractall(tar, path))
    assert prepared("cifar100").test_size == 6


def test_an_archive_cannot_write_outside_the_cache(archive, prepared):
    with tarfile.open(archive, "w:gz") as tarred:
        tarred.addfile(tarfile.TarInfo("../escaped"))
    with pytest.raises(InputError, match="escaped lies outside it"):
        prepared("cifar100")
    assert not list(cache_root().rglob("escaped"))


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"")])
def test_damaged_files_that_we_unpacked_are_unpacked_again(archive, prepared, damage):
    data = prepared("cifar100")
    damage(next(cache_root().rglob("train")))
    assert prepared("cifar100") == data


@pytest.fixture
def stalling_site(noise, monkeypatch):
    """Serves a file, but falls silent two thirds through the first answer."""
    content, starts, over = noise(900_000).tobytes(), [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked = self.headers.get("Range") if server.resumes else None
            start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
            starts.append(start)
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(content) - start))
            if asked:
                self.send_header("Content-Range", f"bytes {start}-899999/900000")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content[:600_000] if len(starts) == 1 else content[start:])
            over.wait()

    def publish(resumes):
        server.resumes = resumes
        downloads = {f"http://127.0.0.1:{server.server_port}/x": hashlib.md5(content).hexdigest()}
        return replace(SOURCES["cifar10"], downloads=downloads), content, starts

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield publish
        over.set()
        server.shutdown()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_stalled_download_goes_on_from_where_the_server_can(tmp_path, stalling_site, resumes):
    source, content, starts = stalling_site(resumes)
    download.download(source, tmp_path, print)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]
    assert (starts[-1] > 0) == resumes


def test_the_next_run_resumes_a_download_that_was_given_up(tmp_path, stalling_site, monkeypatch):
    source, content, starts = stalling_site(resumes=True)
    monkeypatch.setattr(download, "RETRIES", 0)
    with pytest.raises(InputError, match="run again to resume"):
        download.download(source, tmp_path, print)
    download.download(source, tmp_path, print)
    assert ((tmp_path / "x").read_bytes(), starts[-1] > 0) == (content, True)
