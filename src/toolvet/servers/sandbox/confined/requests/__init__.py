"""Hold a confined server to the HTTP requests that its approval shows, and keep its keys from it.

    server -> connection -> gate -> service connection -> real service

access.py       gives the server its decoys and toolvet's authority
connection.py   ends the server's TLS, and relays each of its requests
reading.py      turns a request's bytes into an `HttpRequest`, and refuses one that is ambiguous
gate.py         decides each request, and records the decision
rights.py       says whether an operation is among those that were granted
calls.py        knows which calls are running, and so which rights are in force
service.py      connects to the real service, and checks its certificate
replies.py      takes keys out of a reply, also a compressed one
recording.py    keeps masked exchanges for a stand-in
"""
