"""Types, checks of arguments, atomic writes and progress bars."""
