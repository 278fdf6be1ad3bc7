"""Signatures are OpenSSH's: toolvet and the real ssh-keygen agree about each, good or bad."""

import base64
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils

from tests.support import wait_until
from toolvet.core.errors import UsageError
from toolvet.proxy.sharing import signatures
from toolvet.proxy.sharing.trust import read_public_keys

MESSAGE = b"server: cases\n"
KINDS = {
    "ed25519": ("-t", "ed25519"),
    "rsa": ("-t", "rsa", "-b", "2048"),
    **{f"p{bits}": ("-t", "ecdsa", "-b", str(bits)) for bits in (256, 384, 521)},
}


def keygen_signs(key, *options, namespace=signatures.NAMESPACE):
    command = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", key, *options]
    return subprocess.run(command, input=MESSAGE, capture_output=True, check=True).stdout.decode()


def keygen_accepts(folder, armored):
    (folder / "signature").write_text(armored)
    command = ["ssh-keygen", "-Y", "check-novalidate", "-n", signatures.NAMESPACE, "-s", folder / "signature"]
    return subprocess.run(command, input=MESSAGE, capture_output=True).returncode == 0


def armor(blob):
    return f"{signatures.BEGIN}\n{base64.encodebytes(blob).decode()}{signatures.END}\n"


def strings(*parts):
    return b"".join(len(part).to_bytes(4) + part for part in parts)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_key_works_in_both_directions(tmp_path, make_key, kind):
    key = make_key(kind, *KINDS[kind])
    (public,) = read_public_keys(key.with_suffix(".pub"))
    listed = subprocess.run(["ssh-keygen", "-l", "-f", key], capture_output=True, text=True, check=True).stdout
    assert public.fingerprint == listed.split()[1]
    assert keygen_accepts(tmp_path, signatures.sign(MESSAGE, key))
    for armored in keygen_signs(key), keygen_signs(key, "-O", "hashalg=sha256"):
        assert signatures.verify(MESSAGE, armored) == public
        with pytest.raises(ValueError, match="changed after"):
            signatures.verify(MESSAGE + b" ", armored)


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "p256"])
def test_a_signature_that_is_changed_or_cut_at_any_byte_is_refused(make_key, kind):
    blob = base64.b64decode("".join(keygen_signs(make_key(kind, *KINDS[kind])).splitlines()[1:-1]))
    assert signatures.verify(MESSAGE, armor(blob))
    for index in range(len(blob)):
        for damaged in blob[:index], blob[:index] + bytes([blob[index] ^ 1]) + blob[index + 1 :]:
            with pytest.raises(ValueError):
                signatures.verify(MESSAGE, armor(damaged))


def test_a_signature_for_git_is_no_approval(make_key):
    with pytest.raises(ValueError, match="another purpose"):
        signatures.verify(MESSAGE, keygen_signs(make_key("ed25519"), namespace="git"))


@pytest.mark.parametrize("kind", ["sk-ssh-ed25519@openssh.com", "sk-ecdsa-sha2-nistp256@openssh.com"])
def test_the_signature_of_a_hardware_key_is_verified(tmp_path, kind):
    """There is no device here, so the test signs as one would, and ssh-keygen confirms that it did so rightly."""
    header = strings(signatures.NAMESPACE.encode(), b"", b"sha512")
    data, flags_and_counter = b"SSHSIG" + header + strings(hashlib.sha512(MESSAGE).digest()), b"\1\0\0\0\7"
    signed = hashlib.sha256(b"ssh:work").digest() + flags_and_counter + hashlib.sha256(data).digest()
    if "ed25519" in kind:
        private = ed25519.Ed25519PrivateKey.generate()
        public, value = [private.public_key().public_bytes_raw()], private.sign(signed)
    else:
        private = ec.generate_private_key(ec.SECP256R1())
        form = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        public = [b"nistp256", private.public_key().public_bytes(*form)]
        pair = utils.decode_dss_signature(private.sign(signed, ec.ECDSA(hashes.SHA256())))
        value = strings(*(number.to_bytes(number.bit_length() // 8 + 1) for number in pair))
    start = b"SSHSIG\0\0\0\1" + strings(key := strings(kind.encode(), *public, b"ssh:work")) + header
    good, bad = (armor(start + strings(strings(kind.encode(), value) + end)) for end in (flags_and_counter, bytes(5)))
    assert keygen_accepts(tmp_path, good) and not keygen_accepts(tmp_path, bad)
    assert signatures.verify(MESSAGE, good).blob == key
    with pytest.raises(ValueError):
        signatures.verify(MESSAGE, bad)


def test_a_key_with_a_passphrase_signs_by_asking_or_through_the_agent(tmp_path, make_key, monkeypatch):
    key, askpass = make_key("locked", passphrase="fake passphrase"), tmp_path / "askpass"
    askpass.touch(0o700)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    askpass.write_text("#!/bin/sh\necho wrong\n")
    for file in key, key.with_suffix(".pub"):
        with pytest.raises(UsageError, match="needs a terminal or the agent"):
            signatures.sign(MESSAGE, file)
    askpass.write_text("#!/bin/sh\necho fake passphrase\n")
    signer = signatures.verify(MESSAGE, signatures.sign(MESSAGE, key))
    (tmp_path / "only.pub").write_text(key.with_suffix(".pub").read_text())
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("SSH_AUTH_SOCK", address := os.fspath(Path(folder, "agent")))
        with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
            try:
                wait_until(lambda: subprocess.run(["ssh-add", "-q", key], capture_output=True).returncode == 0)
                assert signatures.verify(MESSAGE, signatures.sign(MESSAGE, tmp_path / "only.pub")) == signer
            finally:
                agent.terminate()


def test_lists_of_keys_are_read_as_people_save_them(tmp_path, make_key):
    first, second = (
        make_key(kind, *KINDS[kind]).with_suffix(".pub").read_text().split() for kind in ("ed25519", "rsa")
    )
    path = tmp_path / "team.keys"
    path.write_bytes(f"\ufeff# reviewers\r\n\r\n{first[0]} {first[1]}\r\nlead@corp.example {' '.join(second)}".encode())
    assert list(read_public_keys(path).values()) == ["team", "lead@corp.example"]
    for text, problem in [
        (make_key("ed25519").read_text(), "is a private key"),
        (f'lead namespaces="git" {first[0]} {first[1]}', "line 1: .*options"),
        (f"\n{first[0]} {first[1][:-8]}", "line 2"),
        (make_key("short", "-t", "rsa", "-b", "1024").with_suffix(".pub").read_text(), "2048 bits"),
        ("hello", "not an OpenSSH public key"),
        ("", "holds no key"),
    ]:
        path.write_text(text)
        with pytest.raises(UsageError, match=problem):
            read_public_keys(path)
