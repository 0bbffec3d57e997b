"""Episodes in memory, and episodes and policies in files."""
