"""The engines, a folder for each, and the way from `physics.step` to one of them."""
