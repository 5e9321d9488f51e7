"""Plain data, with no I/O."""
