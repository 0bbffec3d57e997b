import pytest

from jumpylite.rollouts import Trial
from tests.rollouts.counters import BACKENDS, Counter, counting, idle, key_for, wrapped


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_trial_stops_at_its_steps_and_counts_the_finished_episodes(backend):
    trial = Trial(wrapped(3, 3, batch=4), counting(), key_for(backend), 10, keep_episodes=True)
    for _ in range(12):
        trial.advance()
    assert (trial.steps, trial.episodes_finished, trial.means()) == (10, 12, (9, 3))
    assert trial.episodes().lengths.tolist() == [3] * 12


def test_a_trial_needs_a_batch_and_some_steps():
    with pytest.raises(ValueError, match="Pass batch_size"):
        Trial(Counter(3, 7), idle, key_for("numpy"), 10)
    with pytest.raises(ValueError, match="num_steps must be"):
        Trial(wrapped(3, 7, batch=4), idle, key_for("numpy"), 0)
