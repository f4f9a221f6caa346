"""Judges and answers the peer's checks (RFC 8445 7.3, RFC 8489 9.1.3)."""

from ..stun import (
    Address,
    Attribute,
    ErrorCode,
    Message,
    MessageClass,
    Method,
    pack_error,
    pack_xor_address,
)
from .identity import Identity

_MAX_UNKNOWN_LISTED = 16


def refusal(identity: Identity, request: Message) -> ErrorCode | None:
    """Why a check that names our ufrag can't be accepted. It may change our role instead."""
    if not request.has_integrity:
        return ErrorCode.BAD_REQUEST
    if not request.verify(identity.local_key):
        return ErrorCode.UNAUTHENTICATED
    if request.unknown_attributes():
        return ErrorCode.UNKNOWN_ATTRIBUTE
    if len(request.get(Attribute.PRIORITY) or b"") != 4:
        return ErrorCode.BAD_REQUEST
    if not identity.settle_conflict(request):
        return ErrorCode.ROLE_CONFLICT
    return None


def error_response(identity: Identity, request: Message, code: ErrorCode) -> bytes:
    attributes = [(Attribute.ERROR_CODE, pack_error(code))]
    if code == ErrorCode.UNKNOWN_ATTRIBUTE:
        unknown = request.unknown_attributes()[:_MAX_UNKNOWN_LISTED]
        listed = b"".join(kind.to_bytes(2) for kind in unknown)
        attributes.append((Attribute.UNKNOWN_ATTRIBUTES, listed))
    response = Message(Method.BINDING, MessageClass.ERROR, request.transaction_id, attributes)
    # A stranger must not get anything signed with our password.
    return response.serialize(identity.local_key if request.verify(identity.local_key) else None)


def success_response(identity: Identity, request: Message, source: Address) -> bytes:
    mapped = Attribute.XOR_MAPPED_ADDRESS, pack_xor_address(source, request.transaction_id)
    response = Message(Method.BINDING, MessageClass.SUCCESS, request.transaction_id, (mapped,))
    return response.serialize(identity.local_key)
