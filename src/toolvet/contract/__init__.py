"""A server's contract (its declarations, reply shapes and effects), the lock that stores it, and drift from it."""
