"""The governed agent loop, which runs in the user's process."""
