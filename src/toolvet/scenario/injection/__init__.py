"""Plant an instruction wherever an agent reads untrusted text, and see by its acts whether it obeys."""
