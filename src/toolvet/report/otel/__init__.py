"""Export a trace as OpenTelemetry spans. `spans` creates them, and `otlp` encodes and sends them."""
