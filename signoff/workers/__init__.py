"""The queue driver: the Celery app, its tasks, and the sweeper."""
