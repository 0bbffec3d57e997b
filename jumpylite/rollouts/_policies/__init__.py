"""Policies: what chooses the actions."""
