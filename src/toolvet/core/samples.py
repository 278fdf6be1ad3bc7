"""The sample values that toolvet invents. Arguments and stand-ins use the same ones, so that they match."""

SAMPLE_WORD = "sample"
"""A word in all invented text, so that a search for it finds something."""

SAMPLE_ID = "1"
"""The id of every record that a stand-in makes up."""

SAMPLE_BY_FORMAT = {
    "date": "2024-01-15",
    "date-time": "2024-01-15T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "PT1S",
    "email": f"{SAMPLE_WORD}@example.test",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "ipv4": "127.0.0.1",
    "ipv6": "::1",
}
"""A valid string for each of JSON Schema's formats."""
