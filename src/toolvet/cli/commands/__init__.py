"""One command a file, each under the name `command`."""
