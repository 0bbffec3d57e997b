import copy
import dataclasses
import re
import signal
from pathlib import Path

import imageio.v3 as imageio
import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs
from jumpylite.envs._tools import registry
from jumpylite.rollouts import load, random_policy, replay_policy, rollout
from tests.rollouts.counters import Counter
from tests.rollouts.data.dial import Dial


def fields(done):
    return dict(re.split(r"\s{2,}", line) for line in done.out.splitlines())


@pytest.mark.parametrize("mode", ["", "--numpy"])
def test_the_figures_count_only_finished_episodes(cli, tmp_path, mode):
    replay_policy([[0.5]]).save("policies/1.npz")
    done = cli(f"run dial --envs 8 --steps 23 --set length=5 --policy policies {mode}")
    shown = fields(done)
    assert done.status == 0 and "23/23" in done.err
    assert shown["episodes finished"] == "32"
    assert (shown["mean return"], shown["mean length"]) == ("7.5", "5")
    assert float(shown["steps/s"].replace(",", "")) > 0
    assert float(shown["time to first step"].removesuffix(" s")) >= 0
    assert [path.name for path in tmp_path.iterdir()] == ["policies"]


@pytest.mark.slow
def test_figures_and_saved_episodes_are_those_of_a_rollout_with_that_seed(cli):
    shown = fields(cli("run InvertedPendulum-v5 --envs 100 --steps 41 --seed 3 --out new/e.npz"))
    env = envs.create("inverted_pendulum", batch_size=100)
    traj = rollout(env, random_policy(env), jax.random.PRNGKey(3), 41)
    returns = [
        [piece.sum() for piece in np.split(reward, np.flatnonzero(done) + 1)[:-1]]
        for reward, done in zip(np.array(traj.reward.T), np.array(traj.done.T), strict=True)
    ]
    mean, returns = np.mean(list(map(np.mean, returns))), np.concatenate(returns)
    assert int(shown["episodes finished"]) == len(returns) > 100
    assert float(shown["mean return"]) == pytest.approx(mean, rel=1e-5)
    # The file also has the episodes that were under way, to their end.
    traj = rollout(env, random_policy(env), jax.random.PRNGKey(3), 141)
    begun = []
    for reward, done in zip(np.array(traj.reward.T), np.array(traj.done.T), strict=True):
        pieces = np.split(reward, np.flatnonzero(done) + 1)
        begun += [piece.sum() for piece in pieces[: 1 + int(done[:40].sum())]]
    episodes = load("new/e.npz")
    assert sorted(episodes.returns) == sorted(begun) and not episodes.aborted


def test_it_names_the_engine_and_why_that_is_not_the_fast_one(cli):
    assert fields(cli("run hopper --numpy --steps 1"))["engine"] == "simd"
    engine = fields(cli("run hopper --numpy --steps 1 --set fields=[energy]"))["engine"]
    assert engine == "mujoco (not simd: it does not compute the field 'energy')"


def test_too_few_steps_for_an_episode_is_said_plainly(cli):
    Path("e.npz").touch()  # As mktemp leaves it.
    done = cli("run pendulum --numpy --steps 2 --out e.npz")
    assert (done.status, fields(done)["mean return"]) == (0, "-")
    assert "raise --steps" in done.err and load("e.npz").lengths.tolist() == [200]


def test_a_run_without_an_episode_leaves_an_earlier_file_alone(cli):
    assert cli("run dial --numpy --steps 6 --out e.npz").status == 0
    done = cli("run dial --numpy --steps 2 --out e.npz")
    assert done.status == 1 and "left as it was" in done.err and len(load("e.npz")) == 2


@pytest.mark.parametrize("pay", ["1", "nan"])
def test_a_return_that_is_not_finite_leads_to_the_debugger(cli, pay):
    done = cli(f"run dial --steps 3 --set pay={pay}")
    assert ("a reward was not finite; --debug" in done.err) == (pay == "nan")


def test_diverged_episodes_are_counted_beside_the_returns(cli):
    replay_policy([[0.0], [np.nan]]).save("nan.npz")
    assert fields(cli("run pendulum --numpy --steps 6 --policy nan.npz"))["diverged"] == "3"
    header, _, row = cli("sweep pendulum --numpy --episodes 4 --policy nan.npz").out.splitlines()
    assert dict(zip(header.split(), row.split(), strict=True))["diverged"] == "4"


def test_numpy_mode_meets_no_jax_value(cli):
    with jp.numpy_only():
        assert cli("run hopper --numpy --steps 3").status == 0


def test_ctrl_c_reports_and_saves_what_had_begun(cli, monkeypatch):
    class Interrupted(Dial):
        steps = 0

        def step(self, state, action):
            self.steps += 1
            if self.steps == 40:
                signal.raise_signal(signal.SIGINT)
            return super().step(state, action)

    monkeypatch.setitem(registry._ENVS, "dial", Interrupted)
    handler = signal.getsignal(signal.SIGINT)
    done = cli("run dial --numpy --steps 100000 --out e.npz")
    assert done.status == 130 and done.err.endswith("interrupted.\n")
    episodes = load("e.npz")
    steps = int(fields(done)["steps"].split()[0])
    assert episodes.aborted and 40 <= steps < 90
    assert episodes.lengths.tolist() == [3] * len(range(0, steps, 3))
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_a_film_shows_the_first_env(cli, name):
    assert cli(f"run pendulum --numpy --envs 2 --steps 5 --video {name}").status == 0
    env = envs.create("pendulum", batch_size=2)
    traj = rollout(env, random_policy(env), jp.random.PRNGKey(0), 5, keep_states=True)
    film = imageio.imread(name, index=..., **({"plugin": "pyav"} if "mp4" in name else {}))
    first, second = (
        np.abs(film[..., :3].astype(int) - env.render(traj.states, member=member)).mean()
        for member in (0, 1)
    )
    assert first < second


def test_no_mean_is_given_while_only_short_episodes_have_finished(cli, monkeypatch):
    monkeypatch.setitem(registry._ENVS, "dial", lambda: Counter(1, 9))
    done = cli("run dial --numpy --envs 6 --steps 8")
    assert fields(done)["mean length"] == "-" and "envs finished no episode" in done.err
    assert 1 < float(fields(cli("run dial --numpy --envs 6 --steps 9"))["mean length"]) < 9


@pytest.mark.parametrize(("task", "warned"), [("dial", False), ("Dial", False), ("ant", True)])
def test_a_policy_for_another_task_runs_with_a_warning(cli, task, warned):
    replay_policy([[0.5]]).replace(made_for=task).save("policy.npz")
    done = cli("run dial --numpy --steps 3 --policy policy.npz")
    assert done.status == 0 and ("made for ant, and this env is Dial" in done.err) == warned
    assert ("warning" in done.err) == warned


def dial_of(body=None):
    return Dial(**body or {})


@pytest.mark.parametrize(
    ("name", "options", "given", "mean"),
    [
        ("dial", {"pay": 2.0, "length": 5}, "", "10"),
        ("dial", {"pay": 2.0, "length": 5}, "--set pay=3", "15"),
        ("dial", {"episode_length": 2, "action_repeat": 2}, "", "2"),
        ("nested", {"body": {"pay": 2.0, "length": 5}}, "--set body.pay=3", "15"),
    ],
)
def test_a_policy_runs_with_the_options_that_it_was_made_with(cli, name, options, given, mean):
    envs.register_environment("nested", dial_of)
    policy = replay_policy([[0.0]]).replace(made_for=envs.create(name, **options))
    jax.tree.map(lambda x: x, policy).save("trained/policy.npz")
    done = cli(f"run {name} --numpy --steps 5 --policy trained {given}")
    assert fields(done)["mean return"] == mean and "with which the policy was made" in done.err
    assert ("warning" in done.err) == bool(given)
    header, _, row = cli(f"sweep {name} --numpy --policy trained {given}").out.splitlines()
    assert dict(zip(header.split(), row.split(), strict=True))["mean_return"] == mean


def test_those_options_are_the_present_ones_and_stay_with_their_task(cli):
    env = envs.create("pendulum", g=5.0)
    env.g = 2.0
    replay_policy([[0.0]]).replace(made_for=env).save("policy.npz")
    assert "using g=2.0," in cli("run Pendulum-v1 --numpy --steps 1 --policy policy.npz").err
    done = cli("run dial --numpy --steps 3 --policy policy.npz")
    assert done.status == 0 and "using" not in done.err


@dataclasses.dataclass(eq=False)
class Worked(Dial):
    cents: float = 100.0
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(2))

    def __post_init__(self):
        self.cents /= 100
        Dial.__init__(self, self.cents * sum(2 * self.weights) / len(2 * self.weights))


@pytest.mark.parametrize(("options", "mean"), [({}, "6"), ({"cents": 300.0}, "18")])
def test_options_that_a_constructor_works_on_make_the_same_env_again(cli, options, mean):
    envs.register_environment("worked", Worked)
    replay_policy([[0.0]]).replace(made_for=envs.create("worked", **options)).save("policy.npz")
    done = cli("run worked --numpy --steps 3 --policy policy.npz")
    assert fields(done)["mean return"] == mean and "warning" not in done.err


def test_a_copy_of_a_stock_task_records_no_local_file(cli):
    Path("inverted_pendulum.xml").write_text("<mujoco/>")
    env = copy.deepcopy(envs.InvertedPendulum(backend="mujoco"))
    assert replay_policy([[0.0]]).replace(made_for=env)._env_options() == {}


def test_a_policys_model_is_named_in_full_and_may_have_moved(cli):
    (model := Path("a_robot_of_my_own.xml").absolute()).touch()
    replay_policy([[0.0]]).replace(made_for=envs.create("dial", note=str(model))).save("policy.npz")
    line = "run dial --numpy --steps 3 --policy policy.npz"
    assert f"using note={model}," in cli(line).err
    model.rename("moved.xml")
    assert "with --set note=PATH" in cli(line).err
    assert cli(line, "--set", "note=moved.xml").status == 0
