"""A Python function as a tool: its schema, and every value that a call will use."""
