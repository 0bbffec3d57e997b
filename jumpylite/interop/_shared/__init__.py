"""What the adapters for several peers have in common."""
