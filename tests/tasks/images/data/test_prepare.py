import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reca_search.cache import cache_root
from reca_search.errors import InputError, StudyError
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import IMAGES_FILE

SPLIT = {"train/a": 10, "train/b": 10, "test/a": 3, "test/b": 3}


def decodes(root, **options):
    messages = []
    prepare(DataConfig(dataset=str(root), **options), messages.append)
    return any("Decoding" in message for message in messages)


def test_digits_are_the_same_on_every_machine_and_never_mirrored(prepared):
    data = prepared("Digits")
    assert (data.train_size, data.validation_size, data.test_size) == (1293, 145, 359)
    # Stored studies hold this: if it changes, none of them can be resumed.
    assert data.fingerprint == data.folder.name == "be063405401c950b83398668"
    assert (data.shape, data.mirror) == ((1, 8, 8), False)
    with pytest.raises(InputError, match="cannot be mirrored"):
        prepared("digits", mirror=True)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("cifar1000", {}, "did you mean cifar100"),
        ("/no/such/folder", {}, "/no/such/folder is none"),
        ("digits", {"per_class": 0}, r"per_class\s.* 0 is not allowed"),
        ("digits", {"image_size": 5000}, r"image_size\s.* 5000 is not allowed"),
    ],
)
def test_bad_settings_are_named(prepared, dataset, options, message):
    with pytest.raises(ValueError, match=message):
        prepared(dataset, **options)


def test_mean_and_std_are_those_of_the_training_images(folder, prepared, stored):
    data = prepared(folder(SPLIT))
    train, validation, _ = stored(data)
    pixels = np.frombuffer(b"".join(p for p, _ in train + validation), np.uint8).reshape(-1, 3)
    assert data.mean == pytest.approx(pixels.mean(0) / 255)
    assert data.std == pytest.approx(pixels.std(0) / 255)


def test_test_labels_change_the_fingerprint_and_nothing_that_training_sees(
    folder, prepared, stored
):
    root = folder(SPLIT)
    before = prepared(root, per_class=8)
    for image in list((root / "test/a").iterdir()):
        image.rename(root / "test/b" / f"was-a-{image.name}")
    after = prepared(root, per_class=8)
    assert stored(after)[:2] == stored(before)[:2]
    assert (after.mean, after.std, after.classes) == (before.mean, before.std, before.classes)
    assert after.fingerprint != before.fingerprint


def test_only_changed_files_or_another_size_decode_again(folder, prepared):
    root = folder(SPLIT)
    assert decodes(root)
    (root / "train/a/.DS_Store").touch()
    assert not any([decodes(root), decodes(root, per_class=4), decodes(root, split="paper")])
    assert decodes(root, image_size=4)
    assert not decodes(root)


def test_changed_added_and_removed_files_are_noticed(folder, prepared, save, noise):
    root = folder(SPLIT)
    image = save(root / "train/a/x.bmp", noise())
    seen = [prepared(root).fingerprint]
    stat = image.stat()
    save(image, noise())
    os.utime(image, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as `cp -p` does, at the same size
    seen.append(prepared(root).fingerprint)
    save(root / "test/a/new.png", noise())
    seen.append(prepared(root).fingerprint)
    image.unlink()
    seen.append(prepared(root).fingerprint)
    assert len(set(seen)) == 4
    assert len(list(cache_root().glob("decoded/*/*.u8"))) == 1


def test_the_fingerprint_does_not_depend_on_the_path(folder, prepared, tmp_path):
    root = folder(SPLIT)
    assert prepared(root).folder == prepared(shutil.copytree(root, tmp_path / "moved")).folder


def test_runs_that_start_together_decode_once(folder):
    root = folder({"a": 60, "b": 60})
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(decodes, [root] * 4)) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-9]),
        lambda file: file.write_bytes(file.read_bytes()[::-1]),
    ],
    ids=["removed", "emptied", "cut off", "garbled"],
)
def test_any_damaged_file_of_the_cache_is_made_again(folder, prepared, stored, damage):
    root = folder(SPLIT)
    data = prepared(root)
    whole = stored(data)
    for file in [file for file in cache_root().rglob("*") if file.is_file()]:
        damage(file)
        if not file.is_relative_to(data.folder):
            shutil.rmtree(data.folder)  # so that it is cut from the decoded images again
        assert (prepared(root), stored(data)) == (data, whole), file


def test_a_full_disk_is_explained_and_leaves_nothing(folder, prepared):
    root = folder(SPLIT)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(StudyError, match="RECA_SEARCH_CACHE"):
            prepared(root)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache_root().glob("decoded/*/*"))
    assert prepared(root).train_size == 18


def test_a_kill_while_decoding_loses_nothing(folder, prepared):
    root = folder(SPLIT)
    script = f"""
import os
from reca_search.tasks.images.data.prepare import prepare, DataConfig
prepare(DataConfig(dataset={str(root)!r}), lambda message: os.kill(os.getpid(), 9))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert list(cache_root().rglob("*.partial"))
    assert prepared(root).train_size == 18
    assert not list(cache_root().rglob("*.partial"))


def test_memory_does_not_grow_with_the_images(folder, prepared):
    root = folder({"a": 100, "b": 100})
    # In a process of its own, so that nothing left by other tests is counted.
    script = f"""
import tracemalloc
from reca_search.tasks.images.data.prepare import prepare, DataConfig
prepare(DataConfig(dataset={str(root)!r}))  # imports are not the data's memory
tracemalloc.start()
prepare(DataConfig(dataset={str(root)!r}, image_size=256))
print(tracemalloc.get_traced_memory()[1])
"""
    peak = int(subprocess.check_output([sys.executable, "-c", script]))
    data = prepared(root, image_size=256)
    assert peak < (data.folder / IMAGES_FILE).stat().st_size / 4


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import reca_search.tasks.images.data.registry", {"numpy", "torch", "sklearn"}),
        ("from reca_search.tasks.images.data.prepare import prepare", {"torch", "sklearn"}),
    ],
)
def test_slow_libraries_are_not_imported(code, absent):
    script = f"{code}; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert absent.isdisjoint(modules)
