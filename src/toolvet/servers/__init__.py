"""Reach and run a server: transports, the client, the sandbox with its sensors, and replay."""
