"""Work out from a trace's events what each tool did. Nothing here does I/O or gives a verdict.

`history` divides the trace into runs and windows, `extraction` finds the actions in one window, and `attribution`
compares the windows, so that a tool is blamed only for what it did itself.
"""
