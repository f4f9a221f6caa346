"""Every target, by name."""

from . import dtls, ice, media, sctp, signalling, text_parsers, wire_parsers

TARGETS = {
    name: target
    for module in (wire_parsers, text_parsers, ice, dtls, sctp, media, signalling)
    for name, target in module.TARGETS.items()
}
