"""Adapters to other libraries. Import one: `brax`, `gymnasium`, `gymnax` or `playground`."""
