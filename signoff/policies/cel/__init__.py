"""What stands between `expressions` and the CEL library."""
