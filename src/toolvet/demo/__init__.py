"""The example servers and agents, and the steps that `toolvet demo` runs on them."""
