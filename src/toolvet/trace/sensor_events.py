"""What the sandbox's sensors saw."""
