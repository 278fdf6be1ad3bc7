"""Export a trace as OpenTelemetry spans. `spans` makes them, `otlp` sends them, and `live` does both as calls run."""
