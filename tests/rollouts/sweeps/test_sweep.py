import csv
import logging
import math
import sys

import jax
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs
from jumpylite.rollouts import Range, collect, linear_policy, replay_policy, sweep
from tests.modes import tiers
from tests.rollouts.data.dial import Dial, still

KEY = jp.random.PRNGKey(0)


def dials(options=None, policy=still, key=KEY, env=Dial, **settings):
    return sweep(env, policy, key, options, **{"n_episodes": 2, "progress": False, **settings})


def test_ranges_give_their_product_times_the_repeats():
    table = dials({"pay": Range([1, 2.5]), "length": range(2, 4)}, num_repeats=2).table()
    assert table["pay"] == [1] * 4 + [2.5] * 4
    assert table["length"] == table["mean_length"] == [2, 2, 3, 3] * 2
    assert table["repeat"] == [0, 1] * 4
    assert table["mean_return"] == [2, 2, 3, 3, 5, 5, 7.5, 7.5]
    assert len(set(table["id"])) == len(set(table["seed"])) == 8
    assert table["error"] == [None] * 8


def test_ranges_nest_and_other_containers_are_plain_values():
    note = {"z": (0.5, Range(np.array([1, 2]))), "fixed": [7, 8]}
    results = dials({"note": Range([None, note])}).results()
    assert [result.options["note"] for result in results] == [
        None,
        {"z": (0.5, 1), "fixed": [7, 8]},
        {"z": (0.5, 2), "fixed": [7, 8]},
    ]
    assert [result.varied.get("note.z.1") for result in results] == [None, 1, 2]
    assert isinstance(note["z"][1], Range)


def test_a_run_is_the_same_whatever_else_is_swept_and_however_it_is_spelt():
    (alone,) = dials({"noise": 1, "pay": 2.0})
    among = dials({"pay": Range(np.array([3, 2])), "noise": 1.0}, num_repeats=2).results()
    assert (alone.id, alone.seed) == (among[2].id, among[2].seed)
    assert alone.returns.tolist() == among[2].returns.tolist() != among[3].returns.tolist()
    assert next(iter(dials({"noise": 1, "pay": 2}, key=jp.random.PRNGKey(1)))).id != alone.id


def test_ids_are_those_that_existing_output_directories_use():
    (result,) = sweep("Pendulum-v1", None, KEY, {"g": 9.5}, n_episodes=1, max_timestep=1)
    assert (result.id, result.seed) == ("r886cfabacb81", 1266789323)


def test_a_run_can_be_repeated_by_hand_from_its_seed():
    options = {"g": Range([5.0]), "episode_length": 4}
    policy = linear_policy(envs.create("pendulum"), KEY)
    (result,) = dials(options, policy, env="pendulum")
    env = envs.create("pendulum", g=5.0, episode_length=4, batch_size=2)
    episodes = collect(env, policy, jp.random.PRNGKey(result.seed), n_trajectories=2)
    assert result.returns.tolist() == episodes.returns.tolist()


def test_a_jax_key_compiles_each_setting_once_for_a_batch_and_agrees_with_numpy():
    traced = []

    def policy(obs, key):
        traced.append((jp.backend_of(obs), obs.shape))
        return 0 * obs

    options, settings = {"pay": Range([1, 2]), "noise": 1.0}, {"num_repeats": 3, "n_episodes": 5}
    compiled = dials(options, policy, jax.random.key(0), **settings).table()
    assert traced == [("jax", (5, 1))] * 2
    plain = dials(options, **settings).table()
    assert compiled["id"] == plain["id"]
    np.testing.assert_allclose(compiled["mean_return"], plain["mean_return"], rtol=1e-6)


def test_metrics_are_reduced_over_episodes():
    metrics = {
        "last": lambda episode: episode.obs[-1, 0],
        "total": (len, np.sum),
        "ended": lambda episode: episode.terminated,
    }
    table = dials({"length": Range([2, 5])}, metrics=metrics, n_episodes=3).table()
    assert (table["last"], table["total"], table["ended"]) == ([2, 5], [6, 15], [1, 1])
    (result,) = dials(metrics={"all": lambda episode: episode.reward})
    assert "'all' must give one number for each episode, got the shape (3,)" in result.error


def test_a_directory_means_its_latest_policy(tmp_path):
    for step in (10, 9):
        replay_policy([[float(step)]]).save(tmp_path / f"step{step}.npz")
    assert dials(policy=tmp_path).table()["mean_return"] == [33]
    assert dials(policy=str(tmp_path / "step9.npz")).table()["mean_return"] == [30]


def test_results_come_one_by_one_and_are_kept():
    calls = []
    runs = dials({"pay": range(3)}, progress=lambda *call: calls.append(call))
    assert len(runs) == 3 and not calls
    first = next(iter(runs))
    assert calls == [(0, 3), (1, 3)]
    assert runs.results()[0] is first
    assert calls[2:] == [(1, 3), (2, 3), (3, 3)]


def test_a_run_that_raises_is_reported_and_the_rest_go_on(caplog):
    runs = dials({"pay": Range([1, -1, 2])})
    assert runs.table()["mean_return"] == [3, None, 6]
    failed = runs.results()[1]
    assert failed.error == "ValueError: pay is -1, which is negative"
    assert failed.varied == {"pay": -1} and math.isnan(failed.mean_return)
    assert "dial.py" in failed.traceback
    assert caplog.messages == [f"Run {failed.id} with {{'pay': -1}} failed. {failed.error}"]


def test_an_interrupted_sweep_resumes_and_tries_failed_runs_again(tmp_path, monkeypatch):
    raises, made, make = {1: OSError("passing trouble"), 3: KeyboardInterrupt()}, [], Dial.__init__

    def init(self, pay):
        if pay in raises:
            raise raises.pop(pay)
        made.append(pay)
        make(self, pay, noise=1.0)

    monkeypatch.setattr(Dial, "__init__", init)
    options, settings = {"pay": range(5)}, {"metrics": {"nan": lambda episode: math.nan}}
    with pytest.raises(KeyboardInterrupt):
        dials(options, out=tmp_path, **settings).table()
    resumed = dials(options, out=tmp_path, **settings).table()
    assert made == [0, 2, *[0, 2], 1, 3, 4]  # The saved runs are checked first.
    np.testing.assert_equal(resumed, dials(options, **settings).table())


def closure(gain):
    return lambda obs, key: gain * obs


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"policy": closure(np.ones(1))}, "policy"),
        ({"policy": replay_policy([[0.0]])}, "policy"),
        ({"n_episodes": 3}, "n_episodes"),
        ({"metrics": {"m": lambda episode: 2}}, "metrics"),
    ],
)
def test_results_of_other_settings_are_never_mixed_in(tmp_path, change, named):
    def settings():
        return {"policy": closure(np.zeros(1)), "metrics": {"m": lambda _: 1}, "out": tmp_path}

    dials(**settings()).table()
    assert repr(dials(**settings())) == "Sweep(1 runs, 1 finished, 0 failed)"
    with pytest.raises(ValueError, match=f"differs from this one in: {named}"):
        dials(**settings() | change)


SCRIPT = """
import logging, jax, numpy as np
log, params = logging.getLogger(), {"gain": np.full(1, GAIN)}
class Agent:
    def __init__(self):
        self._params, self._log = params, log
    def __call__(self, obs, key):
        return self._params["gain"] * obs
def act(obs, key):
    log.debug("acting")
    return sum(params[name] * obs for name in ["gain"])
agent, jitted = Agent(), jax.jit(act)
"""


@pytest.mark.parametrize(
    "policy",
    tiers(["act", "agent", "lambda *both: agent(*both)", "lambda *both: jitted(*both)"], ["agent"]),
)
def test_new_weights_are_noticed_wherever_a_script_keeps_them(tmp_path, policy):
    def script(gain):
        scope = {"__name__": "__main__"}
        exec(SCRIPT.replace("GAIN", gain), scope)
        return dials(policy=eval(policy, scope), key=jax.random.key(0), out=tmp_path)

    assert script("1.0").table()["mean_return"] == [6]
    logging.getLogger(f"new {policy}")
    assert "1 finished" in repr(script("1.0"))
    with pytest.raises(ValueError, match="differs from this one in: policy"):
        script("2.0")


def test_a_saved_policy_resumes_the_sweep_of_its_original_but_new_weights_do_not(tmp_path):
    policy = linear_policy(Dial(), KEY)
    dials(policy=policy, out=tmp_path).table()
    assert "1 finished" in repr(dials(policy=policy.save(tmp_path / "p.npz"), out=tmp_path))
    with pytest.raises(ValueError, match="policy"):
        dials(policy=linear_policy(Dial()), out=tmp_path)


def test_a_damaged_run_file_is_named(tmp_path):
    (result,) = dials(out=tmp_path)
    (tmp_path / "runs" / f"{result.id}.npz").write_bytes(b"")
    with pytest.raises(ValueError, match=f"{result.id}.npz is damaged"):
        dials(out=tmp_path)


def test_a_csv_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    notes = ["=1+1", " @x", "-a", 'é, "b"\nc', -1.5, np.array([1, 2])]
    runs = dials({"note": Range(notes), "seed": Range([7])}, metrics={"+m": lambda episode: -2})
    with runs.to_csv(tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["note"] for row in rows] == ["'=1+1", "' @x", "'-a", notes[3], "-1.5", "[1, 2]"]
    assert (rows[0]["'+m"], rows[0]["options.seed"], rows[0]["error"]) == ("-2.0", "7", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"env": "hoper"}, "Did you mean 'hopper'"),
        ({"env": "hopper", "options": {"frame_skp": range(1, 3)}}, "Did you mean 'frame_skip'"),
        ({"env": Dial()}, "function of the options"),
        ({"options": [1, 2]}, "must be a dict"),
        ({"options": {"pay": range(0)}}, "empty"),
        ({"options": {"pay": Range([1, 1.0])}}, "twice"),
        ({"options": {"pay": range(10**6), "length": range(10**6)}}, "1,000,000,000,000 runs"),
        ({"key": 0}, "random key"),
        ({"key": jp.random.split(KEY)}, "one key"),
        ({"policy": 3}, "A policy is"),
        ({"metrics": {"seed": len}}, "metric's name"),
        ({"metrics": {"m": (len, "max")}}, "reducer"),
        ({"metrics": [len]}, "must be a dict"),
        ({"num_repeats": 0}, "num_repeats"),
        ({"num_workers": 0}, "num_workers"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        dials(**arguments)


@pytest.mark.parametrize("values", ["abc", 3, []])
def test_a_range_needs_a_list_of_values(values):
    with pytest.raises((TypeError, ValueError), match="Range"):
        Range(values)


def test_workers_without_ray_name_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[ray\]"):
        dials(num_workers=2)
