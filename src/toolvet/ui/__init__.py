"""The local web page of `toolvet ui`.

It is rendered on the server with the reports' templates, and uses plain forms.
"""

from toolvet.ui.server import serve

__all__ = ["serve"]
