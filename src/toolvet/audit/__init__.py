"""Confront what tools declare with what they are seen to do.

`lab` runs a server under the sensors and writes the trace, `explore` decides which calls to make, `evidence` reads
the trace, and `checks` judge it. Only the first two do I/O. `auditor` puts them together.
"""
