"""Make up answers for a service that nobody has described, and improve them from the server's complaints.

A failed call starts a search. Each step changes the answers that the call got, and the caller then makes the call
again. A change that leads to a new error is built on, and one that leads to a known error or a dead end is undone.
"""

import re
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from toolvet.core.wire import as_object
from toolvet.servers.http_messages import HttpReply, HttpRequest
from toolvet.servers.operations.bodies import leaves, parse_body
from toolvet.servers.standins.complaints import Complaint, read_complaints
from toolvet.servers.standins.corrections import propose_corrections
from toolvet.servers.standins.edits import change_kind
from toolvet.servers.standins.rendering import Situation
from toolvet.servers.standins.routes import Route, new_route, route_key
from toolvet.servers.standins.server_code import ServerCode

MAX_ROUTES = 5000
_MAX_ERRORS_PER_TOOL = 32
_PAGING_FIELD = re.compile(r"(?i)(?:page|offset|skip|start|start_?at|after|cursor|marker|token|since|before)$")


@dataclass
class _Failure:
    """An error that the search is working on."""

    text: str
    routes: list[str]
    """The keys of the routes that the call had used when it failed, the latest first."""
    saved: dict[str, Route] = field(default_factory=dict)
    """The routes as they were before this error's latest correction, if that may have to be undone."""
    guessed: bool = False
    """Whether that correction was a guess, and not what the error asked for."""

    @cached_property
    def complaints(self) -> list[Complaint]:
        return read_complaints(self.text)

    @cached_property
    def key(self) -> str:
        """A text that is equal for two failures that differ only in the call's values."""
        wording = self.complaints or re.sub(r"""sample\w*|"[^" ]*"|[\W\d]+""", "", self.text[:1000])
        return f"{wording} {len(self.routes)} {self.routes[:1]}"


class MadeUpService:
    """The answers that were made up for one server. They last for all of its runs."""

    def __init__(self, is_secret: Callable[[str], bool]) -> None:
        self.situations: dict[str, Situation] = {}
        """What the service pretends to hold while a tool runs, by tool."""
        self.repeated_attempts = 0
        self.code = ServerCode()
        self._is_secret = is_secret
        self._routes: dict[str, Route] = {}
        self._tool = ""
        self._requests: dict[str, HttpRequest] = {}
        """The latest request of the present attempt, by route, with the route that was used last at the end."""
        self._failures: list[_Failure] = []
        """The errors that the present call has had, each of which followed a correction of the one before."""
        self._selected_lists: set[str] = set()
        """The GraphQL fields that turned out to be lists. Other queries select them too."""
        self._proven: set[tuple[str, str]] = set()
        """Each tool with the routes on whose answers it has worked."""
        self._tried: dict[str, Counter[str]] = {}
        """How many corrections were tried, by tool and error. No later call tries them again."""

    def answer(self, request: HttpRequest) -> HttpReply:
        key = route_key(request)
        route = self._routes.get(key) or self._new_route(request)
        earlier = self._requests.pop(key, None)
        if key in self._routes or len(self._routes) < MAX_ROUTES:
            self._routes[key], self._requests[key] = route, request
        route.echo(request, self._is_secret)
        if request.method == "GET" and earlier and earlier.target == request.target:
            route.advance_status()
        # A server that reads pages until one is empty would otherwise never stop.
        is_next_page = earlier is not None and _requested_page(earlier) != _requested_page(request)
        situation = self.situations.get(self._tool, Situation.USUAL)
        return route.reply(request, Situation.EMPTY if is_next_page else situation)

    def _new_route(self, request: HttpRequest) -> Route:
        route = new_route(request)
        for place in route.holder.places() if route.is_graphql else ():
            if isinstance(place.step, str) and place.name in self._selected_lists:
                change_kind(place, "list")
        return route

    @property
    def answered_hosts(self) -> list[str]:
        """The hosts for which the present attempt got a made-up answer."""
        return sorted({request.host for request in self._requests.values()})

    def begin_call(self, tool: str) -> None:
        """Start a call of a tool or, with an empty name, the server's start-up."""
        self._tool, self._failures, self._requests = tool, [], {}

    def confirm(self) -> None:
        """Keep the answers that a call worked with. If the tool later fails on them, its arguments are to blame."""
        was_corrected, self._failures = bool(self._failures), []
        self._proven.update((self._tool, key) for key in self._requests)
        for route in (self._routes[key] for key in self._requests):
            for place in route.holder.places() if route.is_graphql and was_corrected else ():
                if place.shape and place.shape.learnt and place.kind == "list":
                    self._selected_lists.add(place.name)

    def correct(self, error: str, log: str = "", may_repeat: bool = True) -> bool:
        """Change the answers after an attempt failed, and tell whether another attempt is worth making.

        `log` is what the server wrote to stderr, which is read if the error itself says nothing of use.
        """
        used = list(self._requests)[::-1]
        if not self._failures and all((self._tool, key) in self._proven for key in used):
            return False
        self._note(_Failure(error if read_complaints(error) or not read_complaints(log) else log, used))
        while may_repeat and self._failures:
            if self._apply_next_correction(self._failures[-1]):
                self._requests = {}
                return True
            # This error is a dead end. If a guess led to it, go back to the error before that guess.
            self._take_back_guess()
        self.give_up()
        return False

    def give_up(self) -> None:
        """End the search without success. What complaints asked for stays, and guesses that led nowhere are undone."""
        self._undo()
        while self._failures:
            self._take_back_guess()

    def _take_back_guess(self) -> None:
        dead_end = self._failures.pop()
        while self._failures and not self._failures[-1].guessed:
            self._failures.pop()
        if self._failures and len(self._failures[-1].routes) < len(dead_end.routes):
            self._failures = []  # The guess took the call further, so it stays.
        self._undo()

    def _undo(self) -> None:
        """Undo the latest correction, which did not help."""
        for failure in self._failures[-1:]:
            self._routes |= failure.saved
            failure.saved = {}

    def _note(self, failure: _Failure) -> None:
        """Work on a new error next. A known one, or a call that got less far, undoes the corrections since."""
        keys = [earlier.key for earlier in self._failures]
        if failure.key in keys:
            del self._failures[keys.index(failure.key) + 1 :]
        elif not keys or len(failure.routes) >= len(self._failures[-1].routes):
            self._failures.append(failure)
        self._undo()

    def _apply_next_correction(self, failure: _Failure) -> bool:
        tried = self._tried.setdefault(self._tool, Counter())
        if failure.key not in tried and len(tried) >= _MAX_ERRORS_PER_TOOL:
            return False
        routes = [self._routes[key] for key in failure.routes]
        saved = dict(zip(failure.routes, deepcopy(routes), strict=True))

        def focused_code() -> ServerCode:
            self.code.focus(self._tool, [word for route in routes for word in route.words[-2:]])
            return self.code

        for correction in islice(
            propose_corrections(failure.complaints, routes, focused_code), tried[failure.key], None
        ):
            tried[failure.key] += 1
            if correction.apply():
                failure.saved = {} if correction.basis == "addition" else saved
                failure.guessed = correction.basis == "guess"
                return True
        return False


def _requested_page(request: HttpRequest) -> list[tuple[str, str]]:
    fields = request.query | as_object(parse_body(request.header("Content-Type"), request.body))
    return [(name, value) for name, value in leaves(fields) if _PAGING_FIELD.search(name)]
