"""What Postgres's catalog says about the user's tables."""
