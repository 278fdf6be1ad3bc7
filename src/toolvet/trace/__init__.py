"""One append-only record of whatever happens."""
