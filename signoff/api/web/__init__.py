"""The web inbox. Its pages draw the view, and its answers go to the desk."""
