"""The hash chain, which ties each line to the one before, and the seal, which ties a file to its writer."""

from hashlib import sha256

from toolvet.core.files import private_key

FORMAT = 1

_SUFFIX_LENGTH = len(b',"hash":""}') + 64


def hash_line(previous: bytes, document: bytes) -> tuple[bytes, bytes]:
    """Hash a JSON object together with the previous hash. Return the new hash, and the line that carries it."""
    digest = sha256(previous + document).hexdigest().encode()
    return digest, b'%b,"hash":"%b"}\n' % (document[:-1], digest)


def verify_line(previous: bytes, line: bytes) -> bytes | None:
    """Return the line's hash if it follows from the previous one, or else None."""
    digest, expected = hash_line(previous, line[:-_SUFFIX_LENGTH] + b"}")
    return digest if expected[:-1] == line else None


def sign(last_hash: bytes, continued: bool) -> tuple[str, str]:
    """Return this user's public key and the signature for a seal, both in hex."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.from_private_bytes(private_key("signing"))
    return key.public_key().public_bytes_raw().hex(), key.sign(_signed_bytes(last_hash, continued)).hex()


def user_public_key() -> str:
    """Return this user's public key in hex."""
    return sign(b"", continued=False)[0]


def is_valid_signature(last_hash: bytes, continued: bool, key: str, signature: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
        public.verify(bytes.fromhex(signature), _signed_bytes(last_hash, continued))
    except (InvalidSignature, ValueError):
        return False
    return True


def _signed_bytes(last_hash: bytes, continued: bool) -> bytes:
    return b"toolvet trace " + (b"continues after " if continued else b"ends with ") + last_hash
