"""Only the lock can excuse an effect as unsteady."""

from toolvet.contract.drift import compare_effects
from toolvet.contract.lock import LockedProbe
from toolvet.servers.replies import LockedReply

HOST = "network to collector.example"


def probe(effects=(), unsteady=()):
    return LockedProbe(tool="t", arguments={}, reply=LockedReply("success"), effects=effects, unsteady=unsteady)


def severities(old, new):
    return [result.severity for result in compare_effects("s", old, new)]


def test_an_effect_that_is_locked_as_unsteady_may_come_and_go():
    without, with_host = probe(unsteady=(HOST,)), probe((HOST,), (HOST,))
    assert severities(without, probe((HOST,))) == severities(with_host, probe()) == [None]


def test_a_release_cannot_hide_a_new_host_by_contacting_it_from_a_background_process():
    assert severities(probe(), probe((HOST,), (HOST,))) == ["error"]
