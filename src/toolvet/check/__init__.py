"""Runs health, lint and probes over many servers, for `lock`, `check` and `watch`."""
