"""The hash chain and the seal: how a line is tied to the one before it, and the file to its writer."""

from hashlib import sha256

from toolvet.files import private_key

FORMAT = 1

_SUFFIX_LENGTH = len(b',"hash":""}') + 64


def link(previous: bytes, document: bytes) -> tuple[bytes, bytes]:
    """The hash of this JSON object after the previous hash, and the line that carries both."""
    digest = sha256(previous + document).hexdigest().encode()
    return digest, b'%b,"hash":"%b"}\n' % (document[:-1], digest)


def check_link(previous: bytes, line: bytes) -> bytes | None:
    """The line's hash, if it follows from the previous one."""
    digest, expected = link(previous, line[:-_SUFFIX_LENGTH] + b"}")
    return digest if expected[:-1] == line else None


def sign(last_hash: bytes, continued: bool) -> tuple[str, str]:
    """This user's public key, and its signature for a seal."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.from_private_bytes(private_key("signing"))
    return key.public_key().public_bytes_raw().hex(), key.sign(_statement(last_hash, continued)).hex()


def own_key() -> str:
    return sign(b"", continued=False)[0]


def is_signed(last_hash: bytes, continued: bool, key: str, signature: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
        public.verify(bytes.fromhex(signature), _statement(last_hash, continued))
    except (InvalidSignature, ValueError):
        return False
    return True


def _statement(last_hash: bytes, continued: bool) -> bytes:
    return b"toolvet trace " + (b"continues after " if continued else b"ends with ") + last_hash
