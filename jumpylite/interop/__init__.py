"""Adapters to other libraries. Import the one you need: `brax` or `gymnasium`."""
