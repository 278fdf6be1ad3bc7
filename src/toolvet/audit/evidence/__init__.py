"""From a trace's events to what each tool did. Nothing here does I/O, and nothing here gives a verdict.

`history` cuts the trace into runs and windows, `acts` reads one window, and `conduct` weighs the windows against
each other, so that a tool answers only for what it did itself.
"""
