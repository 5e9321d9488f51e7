"""A decision's life, as plain functions that both drivers run. Start at `edges`."""
