"""An id starts with the microsecond of its submission, which is what the indexes are ordered by."""


def time_in(bound: str) -> int:
    """Of an id, or the start of one. Whatever sorts before or after all ids gives the extremes."""
    return 0 if bound < "d" else 16**13 - 1 if bound >= "e" else int(bound[1:14].ljust(13, "0"), 16)
