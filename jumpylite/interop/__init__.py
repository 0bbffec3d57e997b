"""Adapters to other libraries. Import one, such as `brax`, `gymnasium` or `mjx`."""
