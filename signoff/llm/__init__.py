"""What the model is asked, how its reply is read, and Claude."""
