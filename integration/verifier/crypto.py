"""Hashes and signatures, in the ledger's hex."""

import hashlib

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

ZEROS = "0" * 64


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def signed(public_key: object, signature: object, text: str) -> bool:
    """Whether this is that key's signature of `text` and a newline."""
    if not isinstance(public_key, str) or not isinstance(signature, str):
        return False
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(
            bytes.fromhex(signature), f"{text}\n".encode()
        )
    except (InvalidSignature, ValueError):
        return False
    return True
