"""Kernels on disk: what finds them, what misses, and what the cache survives."""

import concurrent.futures
import contextlib
import copy
import errno
import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import mujoco
import numpy as np
import pytest

from jumpylite import physics
from jumpylite.physics._compiler import cache, target
from jumpylite.physics._compiler.target import FLOAT, Target, host
from jumpylite.physics._engines.simd.kernel import Kernel
from jumpylite.physics._model.compiled import Model
from jumpylite.physics._model.plan import plan_for

pytestmark = pytest.mark.usefixtures("own_kernels")
RUNS_FOLDER = os.environ["JUMPYLITE_CACHE"]
PACKAGE = Path(physics.__file__).parent
SLIDER = """<mujoco><option gravity="0 0 {}"/><worldbody><body><joint type="slide"/>
    <geom size=".1"/></body></worldbody></mujoco>"""
PARTS = [b"one\n", b"", bytes(range(256)) * 4]
# LLVM takes this name on any machine, and gives it to none. One that it does not know is "generic".
RENAMED = host()._replace(name="")


def plan_of(gravity=-10.0, fields=(), varied=()):
    return plan_for(
        physics.load(SLIDER.format(gravity))._model, frozenset(fields), varied, 1, False
    )


def kernel_of(fused=True, target=None, mode="values", **plan):
    return Kernel(plan_of(**plan), fused, target or Target.native(), mode)


def misses(key="key"):
    made = []
    assert cache.kept(key, lambda: made.append(None) or PARTS) == PARTS
    return bool(made)


@pytest.fixture
def compiled(monkeypatch):
    """A list that grows with each kernel that is compiled."""
    made, real = [], Kernel._compile
    monkeypatch.setattr(Kernel, "_compile", lambda *given: made.append(None) or real(*given))
    return made


def import_again(monkeypatch):
    monkeypatch.setattr(cache, "_WRITTEN", cache._source(cache._last_change))
    monkeypatch.setattr(cache, "_IMPORTED", cache._source(Path.read_bytes))


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A copy of our source, which stands for what was imported."""
    monkeypatch.setattr(cache, "_PACKAGE", shutil.copytree(PACKAGE, tmp_path / "physics"))
    import_again(monkeypatch)
    return tmp_path / "physics"


def test_a_kernel_from_the_disk_steps_as_a_new_one_does(compiled):
    first, second, plan = kernel_of(), kernel_of(), plan_of()
    assert len(compiled) == 1
    assert first.key == second.key
    new, found = (kernel.run_one(plan, {"qvel": np.ones(1)}) for kernel in (first, second))
    assert {k: x.tobytes() for k, x in new.items()} == {k: x.tobytes() for k, x in found.items()}
    np.testing.assert_allclose(found["qvel"], 1 - 10 * 0.002)


@pytest.mark.parametrize(
    "change",
    [
        {"gravity": float(np.nextafter(-10, 0))},
        {"fields": ["qacc"]},
        {"varied": ("body_mass",)},
        {"fused": False},
        {"mode": "forward"},
        {"target": Target.native()._replace(lanes=Target.native().lanes // 2)},
        {"target": Target.native()._replace(number=FLOAT)},
        {"target": Target.native()._replace(processor=RENAMED)},
    ],
    ids=["model", "fields", "varied", "fused", "mode", "lanes", "number", "processor"],
)
def test_another_model_plan_or_target_misses(compiled, change):
    for _ in range(2):
        kernel_of(), kernel_of(**change)
        assert len(compiled) == 2


@pytest.mark.parametrize(
    "change",
    [
        (llvm, "llvm_version_info", (llvm.llvm_version_info[0], 99, 0)),
        (llvmlite, "__version__", "9"),
        (llvm, "get_default_triple", lambda: "another-system"),
        (mujoco, "__version__", "9"),
        (mujoco, "mj_versionString", lambda: "9"),
        (np, "__version__", "9"),
        (sys, "version", "9"),
        (target, "host", lambda: RENAMED),
        (target, "host", lambda: host()._replace(features=host().features[1:])),
    ],
    ids=lambda change: change[1],
)
def test_another_version_or_machine_misses(compiled, monkeypatch, change):
    plan = plan_of()
    Kernel(plan, True, same := Target.native())
    monkeypatch.setattr(*change)
    Kernel(plan, True, same)
    assert len(compiled) == 2


@pytest.mark.parametrize("file", ["_equations/solver/links.py", "_compiler/llvm.py"])
def test_other_source_misses_and_an_edit_after_the_import_keeps_nothing(
    compiled, source, own_kernels, monkeypatch, file
):
    kernel_of()
    before = set(own_kernels.iterdir())
    (source / file).write_text((source / file).read_text().replace("e", "a", 1))
    kernel_of()
    assert (len(compiled), set(own_kernels.iterdir())) == (2, before)
    import_again(monkeypatch)
    kernel_of(), kernel_of()
    assert len(compiled) == 3


def test_an_edit_that_was_undone_may_have_been_reloaded(source, monkeypatch):
    assert misses("before")
    file = source / "_equations" / "forces.py"
    text, written = file.read_bytes(), file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == written:  # A disk's clock is coarse.
        file.write_bytes(b"edited")
        file.write_bytes(text)
    assert misses("after")
    import_again(monkeypatch)
    assert misses("after") and not misses("before")


def test_every_number_of_a_model_is_in_its_digest():
    model, changed = plan_of()._model, set()
    for field in (*dir(model.mj), *(f"opt.{name}" for name in dir(model.mj.opt))):
        other = Model(copy.copy(model.mj))
        value = getattr(*other.owner(field))
        if isinstance(value, np.ndarray | int | float) and np.size(value):
            with contextlib.suppress(AttributeError):  # A size cannot be set.
                setattr(*other.owner(field), np.logical_not(value).tolist())
                changed.add(field)
                assert other != model, field
    assert {"body_mass", "geom_sameframe", "opt.timestep", "opt.gravity"} <= changed


def test_a_system_has_no_method_that_could_write_to_its_model():
    spec = mujoco.MjSpec.from_string(SLIDER.format(-10))
    with pytest.raises(AttributeError, match="tree_replace"):
        physics.load(spec.compile()).bind(spec.joints[0]).stiffness = 1e-4


def test_nothing_is_kept_without_the_source(source, monkeypatch):
    shutil.rmtree(source)
    import_again(monkeypatch)
    assert misses() and misses()


def test_all_our_code_that_writes_a_kernel_is_in_the_digest():
    plan, files = plan_of(), set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        Kernel(plan, True, Target.native(), "reverse")
    finally:
        sys.setprofile(None)
    ours = {path for path in map(Path, files) if path.is_relative_to(PACKAGE.parent)}
    assert PACKAGE / "_equations" / "step.py" in ours
    assert not {path for path in ours if not path.is_relative_to(cache._PACKAGE)}


@pytest.mark.parametrize(
    "damaged",
    [
        lambda x: b"",
        lambda x: x[:-1],
        lambda x: x + b"\0",
        lambda x: bytes(len(x)),
        lambda x: x[:33] + b"5" + x[34:],
        lambda x: x[:-9] + bytes([x[-9] ^ 1]) + x[-8:],
    ],
    ids=["empty", "short", "long", "zeros", "size", "bit"],
)
def test_a_damaged_entry_is_made_again(own_kernels, damaged):
    assert misses()
    (entry,) = own_kernels.iterdir()
    entry.write_bytes(damaged(entry.read_bytes()))
    assert misses() and not misses()


def test_an_entry_under_the_name_of_another_is_not_used(own_kernels):
    cache.kept("other", lambda: [b"wrong"])
    (other,) = own_kernels.iterdir()
    assert misses()
    (entry,) = set(own_kernels.iterdir()) - {other}
    other.replace(entry)
    assert misses()


def test_two_writers_leave_one_whole_entry(own_kernels, monkeypatch, caplog):
    both, replace = threading.Barrier(2, timeout=60), os.replace

    def together(*names, **folders):
        both.wait()
        replace(*names, **folders)

    monkeypatch.setattr(os, "replace", together)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert all(pool.map(misses, ["key", "key"]))
    assert len(list(own_kernels.iterdir())) == 1
    assert not misses() and not caplog.records


def test_a_disk_that_fills_during_a_write_keeps_no_part_of_it(own_kernels, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        missed = misses(), misses()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(missed) and not list(own_kernels.iterdir())
    assert len(caplog.records) == 1
    assert misses() and not misses()


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("JUMPYLITE_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", os.fspath(tmp_path))
    return tmp_path


def test_a_read_only_home_serves_what_it_has_and_says_what_to_do(home, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    assert misses("old")
    real = os.open
    with monkeypatch.context() as patch:  # Modes would not stop root, who runs CI.
        patch.setattr(os, "open", lambda *x, **k: (refuse if x[1] & os.O_CREAT else real)(*x, **k))
        for name in ("mkdir", "utime", "unlink"):
            patch.setattr(os, name, refuse)
        assert not misses("old") and misses() and misses()
    (message,) = caplog.messages
    assert "Read-only" in message and "Set JUMPYLITE_CACHE to another folder" in message
    monkeypatch.setenv("JUMPYLITE_CACHE", "~/another")
    assert misses() and not misses()


def test_a_home_that_is_no_folder(home, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    assert misses() and misses()


@pytest.mark.parametrize("xdg", [False, True])
def test_it_is_private_and_in_the_users_cache_folder(home, monkeypatch, xdg):
    if xdg:
        monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(home / "xdg"))
    mask = os.umask(0)
    try:
        assert misses() and not misses()
    finally:
        os.umask(mask)
    (entry,) = (home / ("xdg" if xdg else ".cache") / "jumpylite" / "kernels").iterdir()
    assert [x.stat().st_mode & 0o777 for x in (entry.parent, entry)] == [0o700, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o707, None])
def test_a_folder_that_another_could_write_is_not_used(own_kernels, monkeypatch, caplog, mode):
    assert misses()
    if mode:
        own_kernels.chmod(mode)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: own_kernels.stat().st_uid + 1)
    assert misses() and misses("new")
    assert len(list(own_kernels.iterdir())) == 1
    assert "other users" in caplog.text


@pytest.mark.parametrize("kind", ["group", "others", "link", "pipe"])
def test_an_entry_that_another_could_write_is_replaced(own_kernels, tmp_path, kind):
    assert misses()
    (entry,) = own_kernels.iterdir()
    if kind == "link":
        entry.symlink_to(entry.replace(tmp_path / "outside"))
    elif kind == "pipe":
        entry.unlink()
        os.mkfifo(entry, 0o600)
    else:
        entry.chmod(0o620 if kind == "group" else 0o602)
    assert misses() and not misses()


def test_what_was_used_longest_ago_makes_room(own_kernels, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 3500)  # Three entries.
    own_kernels.mkdir(0o700, parents=True)
    abandoned, notes = own_kernels / f"{'a' * 64}.{'b' * 32}", own_kernels / "notes"
    for file in (abandoned, notes):
        file.write_bytes(bytes(1000))
    for key in (1, 2, 3, 1, 4):
        for file in own_kernels.iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
        misses(key)
    assert notes.exists() and not abandoned.exists()
    assert sum(x.stat().st_size for x in own_kernels.iterdir() if x != notes) <= 3500
    assert [misses(key) for key in (1, 3, 4, 2)] == [False, False, False, True]


def test_it_can_be_switched_off(home, monkeypatch):
    assert misses()
    before = set(home.rglob("*"))
    monkeypatch.chdir(home)
    monkeypatch.setenv("JUMPYLITE_CACHE", "off")
    assert misses() and misses("new")
    monkeypatch.setenv("JUMPYLITE_CACHE", "0")
    with pytest.raises(ValueError, match="absolute path, or to off"):
        misses()
    assert set(home.rglob("*")) == before


def test_an_entry_is_json_and_machine_code(own_kernels):
    kernel_of()  # So that what all kernels share is not written below.
    before = set(own_kernels.iterdir())
    kernel_of(gravity=-1.0)
    (entry,) = set(own_kernels.iterdir()) - before
    sizes, rest = entry.read_bytes()[32:].split(b"\n", 1)
    facts, code = json.loads(sizes)
    assert Target.native().lanes in json.loads(rest[:facts])
    assert any(x.is_text() for x in llvm.ObjectFileRef.from_data(rest[-code:]).sections())


def test_the_tests_have_a_cache_of_their_own():
    assert Path(RUNS_FOLDER).name.startswith("kernels")


SECOND = """
import sys, jax, numpy as np
from jumpylite import physics
from jumpylite.physics._compiler import machine
if sys.argv[1] == "second":
    machine._emit = None
system = physics.load('''<mujoco><worldbody><geom type="box" size="1 1 .1"/><body pos="0 0 .15">
    <freejoint/><geom type="ellipsoid" size=".1 .2 .1"/></body></worldbody></mujoco>''')
def fall(qd):
    start = physics.init(system, system.qpos0, qd, backend="simd")
    return physics.step(system, start, np.zeros(0), 3, "simd").qvel
print(np.asarray(jax.jit(fall)(np.ones(6))).tobytes().hex())
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_gets_the_same_bits():
    def run(which, seed):
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", SECOND, which], env=variables)

    assert run("first", "1") == run("second", "2")
