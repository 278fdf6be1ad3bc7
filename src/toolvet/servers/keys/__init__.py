"""Keep a server's keys from it: give it decoys, put the keys into its requests, and take them out of the replies.

positions.py    finds where a request carries a key. The audit and the proxy use the same function.
keyring.py      makes the decoys, and replaces them at the approved positions
redaction.py    replaces keys in a stream of bytes
"""
