"""Reading history: audit verification and export, replay, and the report. Nothing here writes."""
