"""The kernel cache when it is large, full, read-only, damaged or shared. See also tests/jit/test_compiler.py."""

import hashlib
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import platformdirs
import pytest

from nputwin.jit import cache

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's users and limits")
CODE = bytes(range(256)) * 15

RUN = """
import numpy as np, nputwin
from nputwin.jit.compiler import counts
{}
assert nputwin.sip.sdot(np.float32([1, 2]), np.float32([3, 4])) == 11
print(counts["compiled"])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUTWIN_CACHE_DIR", str(tmp_path))
    return tmp_path


def key(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def kernels_compiled(setup=""):
    """By a new process, which must get the right answer and say nothing."""
    done = subprocess.run([sys.executable, "-B", "-c", RUN.format(setup)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return int(done.stdout)


def test_the_size_is_bounded_and_the_kernels_in_use_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 32 * 4096)
    abandoned, foreign = folder / f"{key('x')}.{'0' * 32}.partial", [folder / "main.o", folder / "notes.partial"]
    for path in (abandoned, *foreign):
        path.write_bytes(CODE)
        os.utime(path, (0, 0))
    for number in range(100):
        cache.write(key(number), CODE)
        os.utime(folder / f"{key(number)}.o", (1 + number, 1 + number))
        assert cache.read(key(0)) == CODE
        assert len(list(folder.iterdir())) <= 32 + len(foreign)
    assert all(path.exists() for path in foreign) and not abandoned.exists()
    assert [cache.read(key(number)) for number in (1, 60, 75, 99)] == [None, None, CODE, CODE]


@pytest.mark.parametrize("length", [0, 31, 32, 33, -1, None])
def test_a_file_that_is_cut_short_or_has_a_wrong_bit_is_not_used(length, folder):
    cache.write(key(0), CODE)
    (path,) = folder.iterdir()
    stored = bytearray(path.read_bytes())
    stored[2000] ^= length is None
    path.write_bytes(stored[:length])
    assert cache.read(key(0)) is None
    cache.write(key(0), CODE)
    assert cache.read(key(0)) == CODE


def test_a_folder_in_a_kernels_place_is_left_alone(folder):
    (obstacle := folder / f"{key(0)}.o").mkdir()
    cache.write(key(0), CODE)
    assert cache.read(key(0)) is None and list(folder.iterdir()) == [obstacle]


def test_a_user_without_a_home_has_no_cache(monkeypatch):
    def homeless(name):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("NPUTWIN_CACHE_DIR")
    monkeypatch.setattr(platformdirs, "user_cache_dir", homeless)
    cache.write(key(0), CODE)
    assert cache.read(key(0)) is None


@posix
def test_a_disk_that_fills_during_a_write_leaves_no_file(folder):
    assert kernels_compiled("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") >= 2
    assert not list(folder.iterdir())


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError(30, "Read-only file system")

    cache.write(key(0), CODE)
    with monkeypatch.context() as read_only:  # a mode would not stop root
        for name in ("open", "utime", "mkdir", "unlink", "replace"):
            read_only.setattr(os, name, refuse)
        cache.write(key(1), CODE)
        assert (cache.read(key(0)), cache.read(key(1))) == (CODE, None)


@posix
def test_other_users_can_read_a_folder_made_for_them_but_change_no_file(folder, monkeypatch):
    monkeypatch.setenv("NPUTWIN_CACHE_DIR", str(folder / "own"))
    mask = os.umask(0)
    try:
        cache.write(key(0), CODE)
    finally:
        os.umask(mask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in sorted(folder.rglob("*"))] == [0o700, 0o644]


def test_processes_that_fill_one_cache_at_once_leave_it_whole(folder):
    with ThreadPoolExecutor(3) as pool:
        compiled = list(pool.map(kernels_compiled, [""] * 3))
    assert max(compiled) <= len(list(folder.iterdir())) == len(list(folder.glob("*.o"))) <= sum(compiled)
    assert kernels_compiled() == 0


def test_a_reader_gets_all_of_a_kernel_or_none_while_others_write_and_evict(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 8 * 4096)

    def churn(start):
        found = set()
        for number in range(start, start + 100):
            cache.write(key(number % 12), CODE)
            found.update(cache.read(key(other)) for other in range(12))
        return found

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(churn, range(4))) == {CODE, None}
    assert not list(folder.glob("*.partial"))
