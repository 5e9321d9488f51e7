"""Governance and the state machine: plain functions over plain data, with no I/O of their own."""
