"""Confine a program that does real work. It gets real files, secrets and hosts, but only those that were named.

    toolvet -> supervisor -> bubblewrap + seccomp filter -> server

access.py       says what the program may use
launcher.py     starts it
file_system.py  builds its mounts, with `protection` for files to hide and `own_data` for files to keep
supervisor/     reports what it is refused, and fails a git hook that is refused anything
requests/       checks its HTTP requests, and keeps its keys from it
endpoint.py     adds refusals to its replies, and ends it when a protected file was replaced
"""
