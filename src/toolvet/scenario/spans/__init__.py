"""Read an agent's OpenTelemetry spans, in place of seeing its model's side directly.

otlp.py      decodes OTLP, as JSON or as protobuf
genai.py     turns spans that follow the GenAI conventions into the events of the model's side
receiver.py  collects the spans of an agent in a trial
"""
