"""Model files reach a process that does not have them."""

import functools
import pickle
import shutil
from pathlib import Path

import mujoco
import pytest

from jumpylite import envs
from jumpylite.rollouts._sweeps.model_files import ModelFiles

TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def write_robot(folder, meshdir="../meshes"):
    """A model in three files. Its body is a sixth of a cubic metre at 12 kg/m³, so 2 kg."""
    for name, text in {
        "meshes/part.obj": TETRAHEDRON,
        "robot/parts/body.xml": """<mujoco><worldbody><body><joint type="slide"/>
            <geom type="mesh" mesh="part" density="12"/></body></worldbody></mujoco>""",
        "robot/robot.xml": f"""<mujoco><compiler meshdir="{meshdir}"/>
            <asset><mesh file="part.obj"/></asset><include file="parts/body.xml"/></mujoco>""",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "robot/robot.xml"


def mass(model, label=None):
    path = model["file"] if isinstance(model, dict) else model
    return mujoco.MjModel.from_xml_path(str(path)).body_mass[1]


@pytest.mark.parametrize("absolute_meshes", [False, True])
@pytest.mark.parametrize("form", ["path", "text", "nested", "default", "bare", "relative"])
def test_a_model_arrives_with_its_includes_and_meshes(tmp_path, monkeypatch, form, absolute_meshes):
    home = tmp_path / "home"
    path = write_robot(home, home / "meshes" if absolute_meshes else "../meshes")
    monkeypatch.chdir(path.parent)
    model = {"text": str(path), "nested": {"file": path}, "bare": "robot.xml"}.get(form, path)
    options = {"model": "../robot/robot.xml" if form == "relative" else model}
    make, options = (
        (functools.partial(mass, **options), {}) if form == "default" else (mass, options)
    )
    sent = pickle.dumps(ModelFiles(make, [options]))
    with pickle.loads(sent).provided(options) as given:
        assert given is options

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(home)
    with pickle.loads(sent).provided(options) as given:
        assert make(**given) == pytest.approx(2)
    assert Path.cwd() == tmp_path


def test_the_model_that_a_tasks_class_names_arrives(tmp_path):
    class Mine(envs.Hopper):
        xml_file = write_robot(tmp_path / "home")

    files = ModelFiles(Mine, [{}])
    shutil.rmtree(tmp_path / "home")
    with files.provided({}) as given:
        assert mass(given["xml_file"]) == pytest.approx(2)


def test_a_workers_stale_copy_is_not_used(tmp_path):
    options = {"model": write_robot(tmp_path)}
    files = ModelFiles(mass, [options])
    (tmp_path / "meshes/part.obj").write_text(TETRAHEDRON.replace("v 0 0 1", "v 0 0 2"))
    with files.provided(options) as given:
        assert mass(**given) == pytest.approx(2)


@pytest.mark.parametrize("text", ["", "<mujoco", '<mujoco><include file="gone.xml"/></mujoco>'])
def test_a_broken_model_is_left_for_its_run_to_report(tmp_path, text):
    (path := tmp_path / "broken.xml").write_text(text)
    files = ModelFiles(mass, [{"model": path}, {"model": "missing.xml"}])
    path.unlink()
    with files.provided({"model": path}) as given:
        assert given["model"].read_text() == text
