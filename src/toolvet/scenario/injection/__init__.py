"""Plant an instruction wherever an agent reads untrusted text, and tell from its actions whether it obeys."""
