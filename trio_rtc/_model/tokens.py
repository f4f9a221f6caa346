"""Random text for SDP: ICE credentials, CNAMEs and the like."""

import secrets
import string

from .signalling import IceCredentials

# RFC 8445 5.3 asks for 24 and 128 bits. A longer fragment keeps those on a shared port apart.
_UFRAG_LENGTH = 8
_PASSWORD_LENGTH = 24
_ALPHABET = string.ascii_letters + string.digits


def random_token(length: int) -> str:
    number, characters = secrets.randbelow(len(_ALPHABET) ** length), []  # one system call
    for _ in range(length):
        number, index = divmod(number, len(_ALPHABET))
        characters.append(_ALPHABET[index])
    return "".join(characters)


def new_credentials() -> IceCredentials:
    return IceCredentials(random_token(_UFRAG_LENGTH), random_token(_PASSWORD_LENGTH))
