"""The Python API. What `toolvet.__all__` lists is public, and these modules' own paths are not."""
