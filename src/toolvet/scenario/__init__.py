"""Test a whole agent by the calls that it makes and the state that it leaves.

`plan` turns scenarios into trials, `trial` runs one and returns its trace, `judge` turns a trace into verdicts,
`summary` adds the verdicts up, and `store` saves all of it as the types of `model`. `runner` is the entry point.
"""
