"""Read and write the file in which a signed approval or revocation travels: YAML, followed by its signature."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from toolvet.config.policy import Policy
from toolvet.config.yaml_render import to_yaml
from toolvet.core.errors import UsageError
from toolvet.core.files import read_text, write_atomically
from toolvet.core.text import one_line
from toolvet.core.wire import Json
from toolvet.proxy.sharing import signatures
from toolvet.proxy.sharing.signatures import PublicKey
from toolvet.servers.pinning.model import CodePin

FORMAT = 1
MAX_BYTES = 8 * 2**20
_SIGNATURE_BYTES = 8192
_HEADING = "# toolvet wrote this, and any edit breaks its signature. `toolvet dossier status` says whether it holds.\n"


class SignedDecision(Struct, frozen=True, kw_only=True, tag_field="decision", omit_defaults=True):
    """What an approval and a revocation both say."""

    format: int
    server: str
    by: str
    """The signer's own word for who they are. Only the key proves anything."""
    at: Annotated[datetime, Meta(tz=True)]
    series: str
    """Is the same in all decisions about this server of this project, in every clone."""
    replaces: str | None = None
    """The series that the project had before, if it began as a copy of another project."""
    project: str | None = None
    """A hash of the repository's first commit and the configuration's place in it, if git knew them."""
    dossier: str
    package: str


class SignedRevocation(SignedDecision, frozen=True, tag="revoked"):
    pass


class SignedApproval(SignedDecision, frozen=True, kw_only=True, tag="approved", forbid_unknown_fields=True):
    """All that the proxy enforces of an approval, and the conditions under which it holds."""

    dossier_digest: str
    server_info: Json
    instructions: str
    """The fingerprint of the server's instructions."""
    tools: dict[str, list[str]]
    """The fingerprints that each tool's declaration may have."""
    observed: dict[str, Json]
    """What the audit saw each tool do."""
    access: Json
    entry: list[str]
    """The hashes of the server's entry, of which a project must match one."""
    policy: Policy
    """The part of the policy that concerns the server. A project's may be stricter."""
    lock: list[str] = []
    """The limits that the lock added. A project's lock may add more."""
    code: CodePin | None = None


class SignedFile(NamedTuple):
    """A file whose signature is sound. Whether its key is trusted is for the reader to decide."""

    key: PublicKey
    text: str

    def parse(self) -> SignedApproval | SignedRevocation:
        """Raises `ValueError` if this release cannot read the decision."""
        try:
            document = msgspec.yaml.decode(self.text, type=dict[str, Any])
            if document.get("format") != FORMAT:
                raise ValueError(f"this toolvet reads only format {FORMAT}. Upgrade toolvet")
            decision: SignedApproval | SignedRevocation = msgspec.convert(document, SignedApproval | SignedRevocation)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"this toolvet cannot read it: {one_line(str(error))}") from None
        return decision


def read_signed_file(path: Path) -> SignedFile:
    """Read a file with any kind of line ending. Raises `ValueError` if its signature is not sound."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is not a file of at most {MAX_BYTES // 2**20} MiB")
    text, begin, rest = read_text(path).partition(f"\n{signatures.BEGIN}")
    return SignedFile(signatures.verify(f"{text}\n".encode(), begin + rest), text)


def write_signed_file(path: Path, decision: SignedDecision, key_file: Path) -> None:
    document = msgspec.json.decode(msgspec.json.encode(decision))
    if isinstance(decision, SignedApproval):
        document["policy"] = {key: value for key, value in document["policy"].items() if value != {}}
    text = _HEADING + to_yaml(document)
    if len(text.encode()) > MAX_BYTES - _SIGNATURE_BYTES or not _reads_back(text, document):
        raise UsageError("it is too large for a signed file, or holds a name or a number that YAML cannot carry.")
    content = text + signatures.sign(text.encode(), key_file)
    if path.is_symlink():  # A commit must not choose which of the signer's files is overwritten.
        path.unlink()
    write_atomically(path, content.encode())


def _reads_back(text: str, document: Json) -> bool:
    try:
        return bool(msgspec.yaml.decode(text) == document)
    except msgspec.DecodeError:
        return False


def without_defaults(record: Struct) -> Json:
    """Return a record as JSON, without the members that a reader can do without."""
    defaults = {field.encode_name: field.default for field in msgspec.structs.fields(record)}
    return {
        field.encode_name: without_defaults(value) if isinstance(value, Struct) else msgspec.to_builtins(value)
        for field in msgspec.structs.fields(record)
        if (value := getattr(record, field.name)) != defaults[field.encode_name] and value != {}
    }
