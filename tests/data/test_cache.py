import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lmtools.data.cache import cache_folder, cached, files_digest, source_digest


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LMTOOLS_CACHE", str(tmp_path / "cache"))


def counting_builder(builds):
    def build(writer):
        builds.append(1)
        time.sleep(0.1)
        writer.append_ragged("words", np.arange(3, dtype=np.uint8), [1, 2])
        writer.append_ragged("words", np.arange(2, dtype=np.uint8), [0, 2])
        return {"rows": 4}

    return build


def test_one_of_several_builds_and_all_share_it():
    builds = []
    with ThreadPoolExecutor(3) as pool:
        entries = list(pool.map(lambda _: cached("kind", "key", counting_builder(builds)), range(3)))
    assert len(builds) == 1
    for entry in pickle.loads(pickle.dumps(entries)):
        assert [row.tolist() for row in entry.ragged("words", np.array([3, 0, 2, 1]))] == [[0, 1], [0], [], [1, 2]]


def test_an_interrupted_or_damaged_entry_is_built_again():
    def interrupted(writer):
        writer.append("words", np.zeros(9))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", "key", interrupted)
    assert not [path for path in cache_folder().iterdir() if path.is_dir()]
    builds = []
    os.truncate(cached("kind", "key", counting_builder(builds)).folder / "words", 1)
    assert len(cached("kind", "key", counting_builder(builds))["words"]) == 5 and len(builds) == 2


@pytest.mark.parametrize("remembered", [False, True])
def test_a_change_that_keeps_size_and_date_is_noticed(remembered, monkeypatch):
    if remembered:
        monkeypatch.setattr("lmtools.data.cache._WORTH_REMEMBERING", 0)
    path = Path("data")
    path.write_text("one")
    before, digest = path.stat(), source_digest(path)
    time.sleep(0.02)
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert source_digest(path) != digest


@pytest.mark.parametrize("change", ["write", "rename", "swap", "drop"])
def test_many_small_files_are_read_once_until_one_changes(change, monkeypatch):
    names = [f"{number}.png" for number in range(1100)]
    for name in names:
        Path(name).write_text(name)
    digest = files_digest(Path(), names)
    with monkeypatch.context() as patch:
        patch.delattr("lmtools.data.cache.file_digest")
        assert files_digest(Path(), names) == digest
    time.sleep(0.02)
    if change == "write":
        Path("7.png").write_text("8.png")
    if change == "rename":
        names[7] = Path("7.png").rename("seven.png").name
    if change == "swap":
        for old, new in (("7.png", "spare"), ("8.png", "7.png"), ("spare", "8.png")):
            Path(old).rename(new)
    assert files_digest(Path(), names[:-1] if change == "drop" else names) != digest
