"""Signing in to the web inbox."""


def login() -> None:
    raise NotImplementedError


def logout() -> None:
    raise NotImplementedError
