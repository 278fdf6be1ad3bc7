"""Sign and verify in OpenSSH's format, which its file PROTOCOL.sshsig describes.

`ssh-keygen` signs, since it knows passphrases, agents and hardware keys, and so toolvet never reads a private key.
Verifying needs no program, so a machine that only runs servers needs no OpenSSH.
"""

import base64
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from toolvet.core.errors import UsageError
from toolvet.core.text import one_line

NAMESPACE = "toolvet-approval"
"""Is signed with the message, so that a signature for git or for a login cannot serve as an approval."""
BEGIN, END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
KEY_TYPES = (
    "ssh-ed25519",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
)
_MAGIC = b"SSHSIG"
_MIN_RSA_BITS = 2048


class PublicKey(NamedTuple):
    """An OpenSSH public key."""

    blob: bytes

    @classmethod
    def parse(cls, encoded: str) -> "PublicKey":
        """Read the second word of a `.pub` file. Raises `ValueError` unless toolvet can verify with the key."""
        key = cls(base64.b64decode(encoded, validate=True))
        _load(key)
        return key

    @property
    def type(self) -> str:
        return _Fields(self.blob).string().decode(errors="replace")

    @property
    def fingerprint(self) -> str:
        """The key's name, as `ssh-keygen -l` prints it."""
        return "SHA256:" + base64.b64encode(hashlib.sha256(self.blob).digest()).decode().rstrip("=")

    def __str__(self) -> str:
        return f"{self.type} {base64.b64encode(self.blob).decode()}"


def sign(message: bytes, key_file: Path) -> str:
    """Return the armored signature. `key_file` is a private key, or the public half of one that an agent holds."""
    if (program := shutil.which("ssh-keygen")) is None:
        raise UsageError("signing needs ssh-keygen, which cannot be found. Install OpenSSH's client, 8.2 or newer.")
    with tempfile.TemporaryDirectory(prefix="toolvet-") as folder:
        (path := Path(folder, "message")).write_bytes(message)
        # It keeps the terminal, on which it asks for a passphrase or a touch, and says what went wrong.
        command = [program, "-q", "-Y", "sign", "-n", NAMESPACE, "-f", str(key_file), str(path)]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            raise UsageError(
                f"ssh-keygen could not sign with {key_file}. Name a private key, or the .pub file of a key that "
                "ssh-agent holds. A key with a passphrase needs a terminal or the agent."
            )
        armored = path.with_suffix(".sig").read_text()
    try:
        verify(message, armored)
    except ValueError as error:
        raise UsageError(f"{key_file} cannot sign approvals: {error}.") from None
    return armored


def verify(message: bytes, armored: str) -> PublicKey:
    """Return the key that signed the message. Raises `ValueError` if none did."""
    text = armored.strip()
    if not (text.startswith(BEGIN) and text.endswith(END)):
        raise ValueError("it does not end with a signature")
    fields = _Fields(base64.b64decode("".join(text[len(BEGIN) : -len(END)].split()), validate=True))
    if fields.take(len(_MAGIC)) != _MAGIC or fields.number() != 1:
        raise ValueError("its signature is not in OpenSSH's format, version 1")
    key, namespace, _reserved, hash_name, signature = PublicKey(fields.string()), *(fields.string() for _ in range(4))
    if namespace != NAMESPACE.encode():
        raise ValueError("its signature was made for another purpose")
    if hash_name not in (b"sha256", b"sha512") or fields.rest:
        raise ValueError("its signature is malformed")
    digest = hashlib.new(hash_name.decode(), message).digest()
    signed = _MAGIC + b"".join(len(part).to_bytes(4) + part for part in (namespace, b"", hash_name, digest))
    _check(key, _Fields(signature), signed)
    return key


class _Fields:
    """Reads SSH's wire encoding, as RFC 4251 defines it."""

    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if len(self.rest) < size:
            raise ValueError("its key or its signature is cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self) -> int:
        return int.from_bytes(self.take(4))

    def string(self) -> bytes:
        return self.take(self.number())


def _load(key: PublicKey) -> object:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    if key.type not in KEY_TYPES:
        raise ValueError(f'keys of the type "{one_line(key.type, 60)}" are not accepted')
    try:
        loaded = load_ssh_public_key(str(key).encode())
    except (NotImplementedError, IndexError):  # A compressed point, or an empty one.
        raise ValueError("its key is malformed") from None
    if isinstance(loaded, RSAPublicKey) and loaded.key_size < _MIN_RSA_BITS:
        raise ValueError(f"an RSA key needs at least {_MIN_RSA_BITS} bits")
    return loaded


def _check(key: PublicKey, signature: _Fields, signed: bytes) -> None:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

    loaded, algorithm, value = _load(key), signature.string().decode(errors="replace"), signature.string()
    if key.type.startswith("sk-"):
        # A hardware key signs its application, its flags and its counter too: see OpenSSH's PROTOCOL.u2f.
        key_fields = _Fields(key.blob)
        while key_fields.rest:
            application = key_fields.string()
        signed = hashlib.sha256(application).digest() + signature.take(5) + hashlib.sha256(signed).digest()
    rsa_hashes = {"rsa-sha2-256": hashes.SHA256(), "rsa-sha2-512": hashes.SHA512()}
    if signature.rest or algorithm not in (rsa_hashes if key.type == "ssh-rsa" else [key.type]):
        raise ValueError("its signature is malformed")
    try:
        if isinstance(loaded, rsa.RSAPublicKey):
            loaded.verify(value, signed, padding.PKCS1v15(), rsa_hashes[algorithm])
        elif isinstance(loaded, ec.EllipticCurvePublicKey):
            pair = _Fields(value)
            encoded = utils.encode_dss_signature(int.from_bytes(pair.string()), int.from_bytes(pair.string()))
            curve_hash = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}[loaded.key_size]
            loaded.verify(encoded, signed, ec.ECDSA(curve_hash))
        else:
            assert isinstance(loaded, ed25519.Ed25519PublicKey)
            loaded.verify(value, signed)
    except InvalidSignature:
        raise ValueError("it was changed after it was signed") from None
