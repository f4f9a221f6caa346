"""Asking for the address of a ``.local`` name by multicast DNS (RFC 6762)."""

from .message import AddressRecord, MdnsError, encode_name, parse_response, serialize_query

__all__ = ["AddressRecord", "MdnsError", "encode_name", "parse_response", "serialize_query"]
