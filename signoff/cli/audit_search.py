"""`signoff audit search`."""


def search() -> None:
    """Find decisions."""
