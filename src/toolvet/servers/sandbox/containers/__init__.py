"""Run the image of a `docker run` command in toolvet's own sandbox.

An engine starts containers through its daemon, where no sensor sees them. So toolvet takes only the image from it,
unpacks that, and uses it as the sandbox's root folder.
"""
