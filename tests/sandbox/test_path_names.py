"""Paths that exist only in the sandbox are named so that the user can find them."""

from toolvet.core.places import DOWNLOADS, HOME, describe_for_user


def test_a_path_of_the_sandbox_is_named_as_the_user_knows_it():
    assert describe_for_user(f"{HOME}/Documents/tasks.json") == "~/Documents/tasks.json"
    assert describe_for_user(f"{DOWNLOADS}/npm/_npx/f4/dist/memory.json") == "memory.json in its own package"
    assert describe_for_user("/srv/notes/a.json") == "/srv/notes/a.json"
