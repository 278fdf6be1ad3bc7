"""What enforcement decided."""
