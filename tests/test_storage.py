import errno
import subprocess
import sys

import numpy as np
import pytest

from isorobust import storage


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    storage.write_text(tmp_path / "file", "old")

    def fail_midway():
        with storage.atomic(tmp_path / "file") as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old\n"]


def test_other_kinds_later_versions_and_pickles_are_refused(tmp_path):
    path = tmp_path / "file.npz"
    storage.save_arrays(path, "posterior", 2, {"a": [1]})
    assert storage.load_arrays(path, "posterior", 2) == {"a": [1]}
    with pytest.raises(ValueError, match="Upgrade isorobust"):
        storage.load_arrays(path, "posterior", 1)
    with pytest.raises(ValueError, match="not an isorobust weights file"):
        storage.load_arrays(path, "weights", 2)
    np.savez(path, a=np.array([{}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        storage.load_arrays(path, "posterior", 2)


def test_a_full_disk_names_the_file(tmp_path):
    def fill():
        with storage.atomic(tmp_path / "results.json"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"No space left.*results\.json"):
        fill()
    assert not list(tmp_path.iterdir())


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    program = (
        "import os, sys; from isorobust import storage\n"
        "with storage.atomic(sys.argv[1]) as scratch: scratch.write_text('half'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "file"], check=False)
    assert list(tmp_path.iterdir())
    storage.write_text(tmp_path / "file", "whole")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
