"""Keep a confined server from widening its own rights by editing the configuration.

The configuration often lies in the server's workspace, where only a mount protects it, and a save by rename removes
that mount. toolvet cannot tell who wrote to the file after that. So an edit that allows more needs the user's
confirmation, while one that allows less applies at once.
"""
