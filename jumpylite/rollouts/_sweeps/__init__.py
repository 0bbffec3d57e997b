"""Sweeps: planning the runs, carrying them out here or on Ray, and keeping their results."""
