"""Each module here is one command of the same name, and defines it as `command`."""
