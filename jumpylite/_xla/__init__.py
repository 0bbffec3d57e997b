"""All that is done for XLA's sake."""
