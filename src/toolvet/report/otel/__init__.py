"""A trace as OpenTelemetry spans: `spans` makes them, and `otlp` writes or sends them."""
