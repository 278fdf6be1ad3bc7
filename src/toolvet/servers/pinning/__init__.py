"""Bind an approval to the code that was audited, and notice when the code on this machine differs from it."""
