"""Measure toolvet beside its peers, interleaved in one run and on the same server."""
