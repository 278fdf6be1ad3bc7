"""The environment variables that lead an agent to toolvet's endpoint."""

from collections.abc import Mapping

KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_REPLAY_KEY = "no-key-is-needed-in-a-replay"
# Besides the providers' own names, those that LangChain and LiteLLM read first.
_URL_VARIABLES = {
    "openai/v1": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
}


def model_variables(url: str, *, replayed: bool) -> dict[str, str]:
    """The variables for an endpoint at `url`. A replay has made-up keys, because clients do not start without one."""
    keys = dict.fromkeys(KEY_VARIABLES[:2], _REPLAY_KEY) if replayed else {}
    return keys | {name: f"{url}/{path}" for path, names in _URL_VARIABLES.items() for name in names}


def bypass_http_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep an agent from sending loopback traffic to the HTTP proxy in its environment."""
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in env):
        return {}
    others = env.get("no_proxy") or env.get("NO_PROXY")
    hosts = "*" if others == "*" else ",".join(filter(None, (others, "127.0.0.1")))
    return {"no_proxy": hosts, "NO_PROXY": hosts}
