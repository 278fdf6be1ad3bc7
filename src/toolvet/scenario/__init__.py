"""Test a whole agent by what it did.

`plan` turns scenarios into trials, `trial` runs one and returns its trace, `judge` turns a trace into a verdict,
`summary` adds verdicts up, and `store` keeps it all as the types of `model`. `runner` is the way in.
"""
