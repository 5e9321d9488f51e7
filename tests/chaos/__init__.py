"""A seeded fault suite over real processes: `python -m tests.chaos --help`."""
