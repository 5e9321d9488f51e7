"""What a configuration concludes about one action. Nothing here does I/O or changes a status."""
