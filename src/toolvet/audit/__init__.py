"""Compare what a server's tools declare with what they are seen to do.

`execution` runs the server under the sensors and writes the trace, `explore` decides which calls to make, `evidence`
reads the trace, and `checks` judges the evidence. Only the first two do I/O. `auditor` puts them together.
"""
