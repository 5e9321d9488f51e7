"""Everything that is kept in Redis. `keys` is the map."""
