"""The proxy: it relays between clients and servers through a chain of recording, policy and fault stages."""
