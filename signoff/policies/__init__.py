"""What a configuration concludes about one action. Only `sources` does I/O, for lookups."""
