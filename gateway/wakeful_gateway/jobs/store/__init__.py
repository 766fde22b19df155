"""The job database, on SQLite or PostgreSQL, and the operations that run on it."""
