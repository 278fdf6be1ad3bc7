"""The example servers and agents, and the tour that `toolvet demo` gives of them."""
