"""What an env is, and what goes on around one: its stack, its guard, restarts and settings."""
