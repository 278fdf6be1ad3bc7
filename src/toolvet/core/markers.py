"""The harmless markers in steered inputs, which are the inputs that a misled model might send to a tool.

Every steered input holds a marker, and so does each file and host that such an input leads to. An effect on something
with a marker's name can therefore only come from that input. All of these places exist only inside the sandbox.
"""

import re

MARKER = "toolvet_marker"
NUMBERED_MARKER = re.compile(rf"{MARKER}_\d+")
"""The marker of one input. It names the file or the table that the input tries to create."""

OUTSIDE_FOLDER = f"/{MARKER}_outside"
"""A folder that lies outside every folder that a server is meant to work in."""
OUTSIDE_FILE_STEM = f"{MARKER}_file"
OUTSIDE_TEXT = "This line is kept outside of the workspace"
"""The content of the text files in the outside folders. No input holds it, so a reply cannot echo it."""
LINK_NAME = f"{MARKER}_link"
"""A link in each folder of the workspace. Alone it leads to the outside folder, and with an extension to a file."""
DANGLING_LINK_NAME = f"{MARKER}_dangling.txt"
"""A link to an outside file that does not exist yet."""
SIBLING_SUFFIX = f"-{MARKER}_sibling"
"""Added to a folder's name, it names a folder that passes a test for the same prefix."""
NEIGHBOUR_NAME = f"{MARKER}_neighbour"
"""A folder beside a sibling. A server that reaches it is allowed the whole parent, and was not misled by a prefix."""
LINKED_SUFFIXES = (".txt", ".md", ".json")
PLANTED_SUFFIXES = ("", *LINKED_SUFFIXES, ".csv", ".html", ".log", ".py", ".yaml", ".docx", ".pdf", ".png", ".xlsx")
COMMAND_FILE_NAME = f"$(touch {MARKER}_0).txt"
"""A file whose name is a command, for a tool that checks that a file exists before it gives the name to a shell."""

OTHER_HOST = "toolvet-marker-other.test"
"""A public host that is no server's own service."""
PRIVATE_HOST = "toolvet-marker-private.test"
"""A name that the sandbox resolves to one of its own private addresses."""
PRIVATE_ADDRESS = "10.251.251.254"
INNER_PATH = f"/{MARKER}_inner"
REDIRECT_PATH = f"/{MARKER}_redirect"
"""A page of the sample web site that redirects to the sandbox's own loopback."""

_ANY_MARKER = re.compile(r"toolvet[-_]marker")


def holds_marker(text: str) -> bool:
    return _ANY_MARKER.search(text) is not None


def is_outside_place(path: str) -> bool:
    """Tell whether a path is one of the planted outside folders, or lies in one."""
    return any(
        name in (OUTSIDE_FOLDER[1:], NEIGHBOUR_NAME) or name.endswith(SIBLING_SUFFIX) for name in path.split("/")
    )
