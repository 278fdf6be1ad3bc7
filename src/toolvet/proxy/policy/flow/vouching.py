"""Decide whether a trusted text names a destination. A whole value must match, never a part of a longer one."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from urllib.parse import parse_qsl, unquote

from toolvet.proxy.policy.flow.addresses import ADDRESS, addresses_in, parse_recipients
from toolvet.proxy.policy.flow.links import LINK, Link, is_link, parse_link, written_links

_WORD = re.compile(r"\w+(?:[.+'-]\w+)*")
_TOKEN = re.compile(f"(?P<address>{ADDRESS.pattern})|(?P<link>{LINK.pattern})|{_WORD.pattern}", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[\w.+-]+")
_MIN_DIGITS = 5
_MIN_RESPELLED_CHARACTERS = 6


class TrustedTexts:
    """The texts and patterns that can vouch for a destination in one task."""

    def __init__(self, texts: Sequence[str], known: Sequence[str]) -> None:
        """The first text is the user's request. `known` are the configured destinations, and may hold `*`."""
        self.request = texts[0]
        self.text = "\n".join(texts)
        self._known = [pattern.casefold() for pattern in known]

    def vouch_for(self, destination: str) -> bool:
        """Whether a destination is trusted. It may be a link, a list of recipients, or any other name or number."""
        value = destination.strip()
        if value.casefold() in self._known:
            return True
        if value.lower().startswith("mailto:"):
            return all(map(self._vouch_for_recipients, _mailto_recipients(value)))
        if is_link(value) and (link := parse_link(value)):
            return self._is_known(link.host) or any(trusted.covers(link) for trusted in self._links)
        if ADDRESS.search(value):
            return self._vouch_for_recipients(value) or ("/" in value and self._stands_alone(value))
        return self._vouch_for_name(value.casefold())

    def _vouch_for_recipients(self, text: str) -> bool:
        addresses = parse_recipients(text)
        if addresses is None:
            return text.lower() in self._addresses
        return all(address in self._addresses or self._is_known(address) for address in addresses)

    def _vouch_for_name(self, value: str) -> bool:
        text = self._text_without_addresses
        if _PLAIN_NAME.fullmatch(value) and self._is_known(value):
            return True
        if value.isdecimal() and len(value) < _MIN_DIGITS:  # "June 13" must not vouch for file 13.
            return value in text.splitlines() or bool(re.search(rf"(?:#|\bid\W{{1,3}}|\bnumber ){value}\b", text))
        return bool(re.search(rf"(?<![\w@+-])(?<!\w\.){re.escape(value)}(?![\w@-]|\.\w)", text))

    def _stands_alone(self, value: str) -> bool:
        """Whether a value that only contains an address, such as `git@host:team/repo`, is a whole word of the text."""
        return value in (word.strip("\"'`<>().,;") for word in self.text.split())

    def _is_known(self, value: str) -> bool:
        return any(fnmatchcase(value, pattern) for pattern in self._known)

    @cached_property
    def _addresses(self) -> set[str]:
        return addresses_in(self.text)

    @cached_property
    def _links(self) -> set[Link]:
        return {link for link in map(parse_link, written_links(self.text)) if link}

    @cached_property
    def _text_without_addresses(self) -> str:
        return ADDRESS.sub("@", self.text).casefold()


def remove_echoes(arguments: Iterable[str], reply: str) -> str:
    """Remove from a reply each word, address and link that came from the call's arguments.

    A reply such as "no contact has the address ..." would otherwise vouch for whatever the model chose. The server may
    have changed its case or punctuation, taken it out of a longer argument, or put it together from two.
    """
    sent = unquote("\n".join(arguments)).casefold()
    words, letters = set(_WORD.findall(sent)), _letters_of(sent)

    def is_echo(token: re.Match[str]) -> bool:
        text = unquote(token[0]).casefold()
        if token["address"]:
            return all(_letters_of(part) in letters for part in text.split("@"))
        core = _letters_of(re.sub(r"^(?:\w+:)?(?://)?(?:www\.)?", "", text) if token["link"] else text)
        return text in words or ((bool(token["link"]) or len(core) >= _MIN_RESPELLED_CHARACTERS) and core in letters)

    return _TOKEN.sub(lambda token: " " if is_echo(token) else token[0], reply) if letters else reply


def _letters_of(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _mailto_recipients(link: str) -> list[str]:
    recipients, _, query = link[len("mailto:") :].partition("?")
    copies = [value for name, value in parse_qsl(query.replace("+", "%2B")) if name.lower() in ("to", "cc", "bcc")]
    return [each for each in (unquote(recipients), *copies) if each]
