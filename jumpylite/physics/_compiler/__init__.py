"""Turning arithmetic on symbols into machine code, or into JAX operations. No physics is here."""
