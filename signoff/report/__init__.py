"""What the policies have been doing, added up from history."""
