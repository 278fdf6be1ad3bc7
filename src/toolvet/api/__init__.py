"""The Python API. Only the names in `toolvet.__all__` are public; the paths of these modules are not."""
