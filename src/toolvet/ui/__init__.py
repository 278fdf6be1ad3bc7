"""The local page. It is rendered on the server, with the reports' templates, and every action is a plain form."""

from toolvet.ui.server import serve

__all__ = ["serve"]
