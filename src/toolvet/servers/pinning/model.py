"""The code that an audit ran, in a form that is the same on every machine and that a reviewer can read."""

from msgspec import Struct

from toolvet.core.text import count


class CodePin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The code of one local server. It holds no path of the machine on which it was made."""

    runs: tuple[str, ...] = ()
    """What the command names as its code: packages, an image, scripts or a module."""
    packages: dict[str, str] = {}
    """The version and integrity hash of each package that toolvet fetches. `a > b` is the `b` that only `a` uses."""
    image: str | None = None
    """The digest of the image's configuration, which names the hash of each layer."""
    image_source: str | None = None
    """The reference, of the form `NAME@DIGEST`, under which a registry offers the image."""
    installed: dict[str, str] = {}
    """The hash of the code of each loaded package that the user installed, such as `site-packages/mcp`."""
    files: dict[str, str] = {}
    """The hash of each other loaded file, by its path from the project. `*/` stands for a folder outside it."""

    @property
    def summary(self) -> str:
        """What is pinned, in a few words."""
        counts = {
            "fetched package": len(self.packages.keys() - {"python"}),
            "installed package": len(self.installed),
            "file": len(self.files),
        }
        image = [f"the image {self.image}"] if self.image else []
        return ", ".join([*image, *(count(number, noun) for noun, number in counts.items() if number)]) or "nothing"
