"""The English words from which APIs build their paths and action names, grouped by what they say about an effect.

No word belongs to a vendor. A word that is in no group decides nothing.
"""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DELETING_VERBS = _words("delete del remove rm destroy purge erase wipe truncate terminate expunge drop")

WRITING_VERBS = DELETING_VERBS - {"drop"} | _words("""
    accept acknowledge activate add append approve assign associate attach authorize cancel clear create deactivate
    deregister detach disable disassociate dismiss duplicate edit enable escalate insert kick kill leave modify mute
    overwrite provision publish put reassign rebase reboot reject rename reopen reorder replace resend reset restart
    restore revert revoke rotate save saved send submit subscribe suspend toggle unapprove unarchive unassign unban
    unblock unfollow unlink unlock unmute unpin unprotect unpublish unstar unsubscribe untag untrash unwatch update
    upsert withdraw write
""")
"""Verbs that ask for a change with any method, even GET."""

AMBIGUOUS_WRITING_VERBS = _words("""
    abort apply archive ban cherry clone close complete confirm copy decline deploy dispatch drop finalize finish flush
    follow forward grant import increment install invite join launch lock logout mark merge migrate move pause pay pin
    play promote protect react redeploy refund register reply rerun resolve resume retry rollback scale set snooze start
    stop sync transfer trash trigger upgrade upload void
""")
"""Verbs that ask for a change, but that a GET may also use as nouns: `GET /pulls/1/merge` only reports a state."""

RECORD_NOUNS = _words("""
    account alert annotation answer app application approval article asset assignee attachment blob block board booking
    bookmark branch bucket campaign card cart case category change channel charge checklist checkout collection comment
    commit component config configuration contact content contract customer dashboard deal deployment doc document
    downtime draft email emoji entry epic favorite feedback field file flag folder fork group hook incident invitation
    invoice issue item job key label lead like link mail meeting member membership message milestone monitor note
    notification order organization page patch payment permission person pet policy post product profile project
    property push reaction record relation release reminder remotelink repo repository request reservation restriction
    review role row rule schedule secret setting share snapshot space sprint star story subscription table tag task team
    template thread ticket todo transaction transition user version vote watch watcher webhook worklog workspace
""")
"""Things that services keep. A POST to one of them creates or changes it, and a GET fetches it."""

READING_VERBS = _words("""
    aggregate autocomplete browse bulkfetch bulkget calculate compute count describe download enumerate exists explain
    fetch find geocode get inspect lint lookup mget msearch query retrieve search simulate suggest validate whoami
""")
"""Verbs that ask only for an answer with any method that takes a body."""

AMBIGUOUS_READING_VERBS = _words("check compare diff filter list preview read scan select show view")
"""Verbs that read when they start an action's name. Alone, they may name a thing or a mark: `POST /mail/1/read`."""

REPORT_NOUNS = _words("""
    activity audit details history info log logs meta metadata options replies results state statistics stats status
    summary usage
""")
"""Things that describe other things. After a writing verb they turn it into an adjective: `GET /update_history`."""

UNTELLING_WORDS = _words("""
    analytics answers batch beacon call calls capture collect completions contents data directions embeddings envelope
    estimate evaluations exec execute export exports graphql insights invoke metrics predictions process quotes rates
    recommendations reports responses rpc run scores series sql statement statements suggestions telemetry test track
    translations
""")
"""Words whose POST may compute an answer as well as store something."""

CONTENT_FIELDS = _words("assignee body comment description fields labels name note records subject summary title")
"""Fields of a body that carry something to be stored."""

QUESTION_FIELDS = _words("""
    after before count cursor direction end expand filter filters from include limit max next offset order page per q
    query results search select size sort sorts start term to token where
""")
"""Words of the fields of a body that only narrow, order or page an answer."""

_IRREGULAR_PLURALS = _words("children people media")


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Split `chat.postMessage`, `list_folder`, `CreateUser` or `deleteuser` into lower-case words."""
    return tuple(part for word in _WORD.findall(name) for part in _split_joined(word.lower()))


def _split_joined(word: str) -> tuple[str, ...]:
    for cut in range(3, min(len(word), 12)):
        verb, noun = word[:cut], word[cut:]
        is_noun = noun == "all" or noun.removesuffix("s") in RECORD_NOUNS
        if is_noun and (verb in WRITING_VERBS or verb in ("get", "list", "move", "copy", "close")):
            return verb, noun
    return (word,)


def is_plural(word: str) -> bool:
    regular = len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is"))
    return regular or word in _IRREGULAR_PLURALS
