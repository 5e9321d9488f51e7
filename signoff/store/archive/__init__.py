"""Ended decisions in SQL. Import its modules only where a database is used: SQLAlchemy is slow."""
