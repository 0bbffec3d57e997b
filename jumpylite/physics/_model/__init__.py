"""Models, states and plans: all that an engine is given."""
