"""Random text for SDP: ICE credentials, CNAMEs and the like."""

import secrets
import string

from .signalling import IceCredentials

# RFC 8445 5.3 asks for 24 random bits in the username fragment and 128 in the password. Our
# fragment is longer than that, because it is what tells apart the connections that share a port.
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
