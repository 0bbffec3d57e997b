"""Running a policy in an env."""
