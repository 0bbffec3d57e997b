import pytest

from jumpylite.rollouts._collection.trial import Trial
from tests.rollouts.counters import BACKENDS, counting, key_for, wrapped


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_trial_stops_at_its_steps_and_counts_the_finished_episodes(backend):
    trial = Trial(wrapped(3, 3, batch=4), counting(), key_for(backend), 10, keep_episodes=True)
    for _ in range(12):
        trial.advance()
    assert (trial.steps, trial.episodes_finished, trial.means()) == (10, 12, (9, 3))
    assert trial.episodes().lengths.tolist() == [3] * 16  # Those under way are run to their end.
