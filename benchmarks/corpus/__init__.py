"""Public MCP servers with model-labelled answers, and what it takes to run them. See README.md beside this file."""

from benchmarks.corpus.facts import PAIRS, RELEASES, SERVERS, SERVICES, Pair, Release, Server, ServiceServer
from benchmarks.corpus.fixtures import prepare, serve_site
from benchmarks.corpus.isolation import isolate

__all__ = [
    "PAIRS",
    "RELEASES",
    "SERVERS",
    "SERVICES",
    "Pair",
    "Release",
    "Server",
    "ServiceServer",
    "isolate",
    "prepare",
    "serve_site",
]
