"""Slack: cards, dialogs, and the listeners for what people do with them."""
