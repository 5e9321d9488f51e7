"""The agent's side of Signoff, over Redis or over HTTP."""
