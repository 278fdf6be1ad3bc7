"""Templates, completions, subscriptions and cache hints under rules for URIs."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.policy.bank import ground
from tests.policy.peer import JWT, modern, peer
from toolvet.proxy.policy.uri_templates import example_uri

PUBLIC = {"effect": "allow", "resources": ["note://public/*"]}
NOTE = "note://{folder}/{id}"


@pytest.mark.parametrize(
    ("allowed", "denied", "template", "is_shown"),
    [
        ("note://public/*", None, NOTE, True),
        ("note://public/7", None, NOTE, True),
        ("note://p[a-u]blic/?", None, NOTE, True),
        ("note://public/*", "note://public/secret", NOTE, True),
        ("note://public/*", "note://public/*", NOTE, False),
        ("note://public/*", None, "note://private/{id}", False),
        ("note://public/*", None, "mail://{folder}/{id}", False),
        ("note://*.md", None, "note://a/{id}.txt", False),
        ("note://*", "note://private/*", NOTE, True),
        ("file:///srv/docs/*", None, "file:///{+path}", True),
        ("db://main/users*", None, "db://{name}/{table}{?limit}", True),
    ],
)
async def test_a_template_is_listed_if_some_of_its_uris_may_be_read(tmp_path, allowed, denied, template, is_shown):
    rules = [{"effect": effect, "resources": [uri]} for effect, uri in (("allow", allowed), ("deny", denied)) if uri]
    async with peer(tmp_path, *rules) as harness:
        reply = await harness.exchange(
            modern("resources/templates/list"), {"resourceTemplates": [{"uriTemplate": template}]}
        )
        assert len(reply["result"]["resourceTemplates"]) == is_shown


@given(st.text("ab/", min_size=1, max_size=8), st.data())
def test_an_example_is_found_whenever_a_template_and_a_pattern_share_a_uri(uri, data):
    def generalized(*wildcards):
        return "".join(data.draw(st.sampled_from([character, *wildcards])) for character in uri)

    template, pattern = generalized("{v}"), generalized("*", "?", "[ab/]")
    example = example_uri(template, pattern)
    assert fnmatchcase(example, pattern) and fnmatchcase(example, template.replace("{v}", "*"))


async def test_completions_suggest_only_what_may_be_read(tmp_path):
    def complete(name, reference=None, **chosen):
        reference = reference or {"type": "ref/resource", "uri": NOTE}
        return modern("completion/complete", ref=reference, argument={"name": name}, context={"arguments": chosen})

    async def suggested(message, *values):
        return (await harness.exchange(message, {"completion": {"values": values, "total": 2}}))["result"]["completion"]

    async with peer(tmp_path, PUBLIC, {"effect": "allow", "prompts": ["s/greet"]}) as harness:
        assert await suggested(complete("folder"), "public", "layoffs") == {"values": ["public"]}
        assert await suggested(complete("id", folder="layoffs"), "ann", "bo") == {"values": []}
        assert await suggested(complete("id", folder="public"), "1", "2") == {"values": ["1", "2"], "total": 2}
        assert (await suggested(complete("to", {"type": "ref/prompt", "name": "greet"}), "ann"))["values"] == ["ann"]
        for reference in ({"type": "ref/prompt", "name": "other"}, {"type": "ref/resource", "uri": "mail://{id}"}):
            assert ground(await harness.client.ask(complete("id", reference))) == "default"
        assert ground(await harness.client.ask(complete("id", folder=JWT))) == "secret"
        harness.state.suspensions.suspend("server", "s", "incident")
        assert ground(await harness.client.ask(complete("folder"))) == "suspended"


async def test_a_denied_uri_is_left_out_of_a_subscription_and_the_rest_works(tmp_path):
    wanted = {"toolsListChanged": True, "resourceSubscriptions": ["note://private/1", "note://public/1"]}
    async with peer(tmp_path, PUBLIC) as harness:
        assert ground(await harness.exchange(modern("subscriptions/listen", notifications=wanted), {})) is None
        assert harness.arrived["params"]["notifications"] == wanted | {"resourceSubscriptions": ["note://public/1"]}
        disguised = {"ResourceSubscriptions": ["note://private/1"]}
        assert ground(await harness.client.ask(modern("subscriptions/listen", notifications=disguised))) == "message"


async def test_a_resource_may_not_be_kept_in_a_shared_cache(tmp_path):
    contents = {"contents": [], "ttlMs": 5000, "cacheScope": "public"}
    async with peer(tmp_path, PUBLIC) as harness:
        reply = await harness.exchange(modern("resources/read", uri="note://public/1"), contents)
        assert reply["result"] == contents | {"cacheScope": "private"}
