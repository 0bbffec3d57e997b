"""The keys of `info` that the library reads or writes, by who writes them.

A key is a wrapper's only in a stack that has that wrapper. Elsewhere an env may use the name for
whatever it likes, so ask `describe(env).owners`, and not the state, whose a key is.
"""

# Any env may write these, and they mean the same in all: how the last step ended an episode.
ENDINGS = ("truncation", "time_out", "diverged")

# What every wrapper with the role `'time_limit'` keeps.
COUNTS = ("steps", "truncation", "episode_done", "episode_metrics")

# Our wrappers. Their docstrings say what each key holds.
EPISODE = (*COUNTS, "last_metrics", "episode_remainders", "time_limit_outside")
AUTO_RESET = ("final_obs", "reset_key", "first_state")
EVAL = ("eval_metrics", "eval_diverged", "eval_remainders")
RANDOMIZE = ("sys",)
HISTORY = ("obs_history",)
ACTION_DELAY = ("pending_actions", "action_delay", "delay_key")
NORMALIZE_OBSERVATION = ("obs_statistics", "raw_obs", "raw_final_obs")
NORMALIZE_REWARD = ("return_statistics", "raw_reward", "discounted_return")

# Those of them that report on the step just taken, and so outlive the reset that may end it.
REPORTS = (*COUNTS, "last_metrics", "eval_metrics", "eval_diverged")

# What the rollouts note beneath an auto-reset. Their own two have names that no env would choose.
BEFORE_RESET, START_KEY = "jumpylite/before_reset", "jumpylite/start_key"
NOTED = ("final_obs", BEFORE_RESET)
