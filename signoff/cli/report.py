"""`signoff report`."""


def report() -> None:
    """Show what each policy and rule has been doing."""
    raise NotImplementedError
