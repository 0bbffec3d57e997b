"""Making an env by name, checking it and filming it."""
