"""DTLS 1.3 (RFC 9147) and 1.2 (RFC 6347) as WebRTC uses them (RFC 8827, RFC 5764).

Theory of operation
===================

DTLS does three jobs for a peer connection. It proves that the peer holds the certificate whose
fingerprint is in the remote description, it exports the keys for SRTP, and it encrypts the SCTP
packets that carry data channels. WebRTC needs only a small part of the protocol for this: the
peer always sends a certificate, every cipher suite uses AES-GCM, and there is no resumption,
renegotiation, early data or connection ID.

Driving an endpoint
-------------------

`DtlsEndpoint` is one association. It does no I/O and has no timer of its own. Its owner calls:

- ``start(now, round_trip_time)`` once ICE can send. A client sends its ClientHello then, and the
  timers begin to run. A server also accepts a ClientHello that arrives earlier.
- ``receive(datagrams, now)`` with whatever arrives. It returns the decrypted application data.
- ``protect(payloads)`` to encrypt application data. It returns the datagrams to send.
- ``handle_timeout(now)`` when the time reaches ``deadline``.
- ``close()`` to send close_notify and discard the keys.

After any of these calls, the owner sends the datagrams from ``poll_output()`` (handshake messages,
ACKs and alerts) and reads ``deadline`` and ``state`` again. The state goes from "new" through
"connecting" to "connected", and ends as "closed" or "failed". Bad input never raises. Either it is
dropped and counted, or it fails the association and sets ``failure_reason``.

The handshake
-------------

A client offers both versions in one ClientHello, and the server chooses. Each arrow below is a
flight, which is a group of messages that are sent together. Messages in braces are encrypted.

    DTLS 1.3
    client --> ClientHello
    server --> ServerHello, {EncryptedExtensions, CertificateRequest, Certificate,
               CertificateVerify, Finished}
    client --> {Certificate, CertificateVerify, Finished}
    server --> {ACK}

    DTLS 1.2
    client --> ClientHello
    server --> ServerHello, Certificate, ServerKeyExchange, CertificateRequest, ServerHelloDone
    client --> Certificate, ClientKeyExchange, CertificateVerify, ChangeCipherSpec, {Finished}
    server --> ChangeCipherSpec, {Finished}

A server may first ask for another ClientHello, with a HelloRetryRequest in 1.3 or a
HelloVerifyRequest in 1.2. Our client obeys both. Our server asks only when a 1.3 client has sent no
key share that it can use. If a server sends no CertificateRequest, our client leaves out its
Certificate and CertificateVerify. Our server always sends one, and insists on the answer.

The order of the messages is written down once, in ``table.TABLE``. For each state, the table gives
the epoch in which the next message must arrive, the messages that are allowed, and the state that
each leads to. `Handshake` looks every message up before any code acts on it, and a message that is
not listed is fatal. Every route to CONNECTED passes three checks: the certificate matches the
fingerprint, the peer has signed with that certificate's key, and its Finished matches our
transcript. So a peer can't avoid a check by leaving out a message.

Records and epochs
------------------

A datagram holds one or more records. Each record has an epoch, which says what keys protect it, and
a sequence number within that epoch. Each direction changes epoch on its own.

    Epoch   In 1.3                    In 1.2
    0       the hellos, as plaintext  everything before Finished, as plaintext
    1       not used                  Finished and application data
    2       the other messages        not used
    3 on    application data          not used

We keep receiving keys for the two newest epochs, each with a replay window. A record can overtake
the message that its keys are derived from, so during the handshake a few such records are held and
tried again when the keys change. Anyone can forge a plaintext record, so epoch 0 is ignored from
the moment that one protected record has been authenticated.

Loss and reordering
-------------------

DTLS retransmits handshake messages, but never application data or alerts. Our messages are cut into
fragments that fit a datagram, and each flight is kept until we know that it has arrived. The peer's
fragments are reassembled, so the handshake sees whole messages, once each and in order.

A flight is retransmitted when its timer expires, or when the peer repeats the flight that it
answers. The timer starts at 1.5 times the round-trip time that ICE measured, and doubles up to a
limit. Normally the peer's next flight is what shows that ours arrived. DTLS 1.3 also has ACKs,
which list record numbers. We send one when only a part of a flight has come, and for the messages
that no flight answers, such as the client's last flight. When we receive one, we retransmit only
the records that it leaves out. The last flight of 1.2 has no timer, because nothing acknowledges
it. A handshake that is unfinished `HANDSHAKE_TIMEOUT` after ``start`` fails.

Key updates
-----------

An AES-GCM key may protect only so many records. In 1.3 we send a KeyUpdate after `RECORDS_PER_KEY`
records, or when the peer asks for one, and move to the next epoch once the peer has acknowledged
it. A KeyUpdate from the peer moves our receiving keys on at once. DTLS 1.2 can't change keys, so
the association fails if it ever reaches its writer's ``record_limit``.

The fast path
-------------

Once connected, nearly every datagram is a single application data record with the next sequence
number. ``receive`` therefore gives the whole batch to the newest reader's ``open_data``, which
decrypts such datagrams in one loop. It hands back the first datagram that is anything else. That
one goes through the general code, which splits it into records, finds their keys and dispatches on
their content type, and then the loop resumes. The fast path never drops or rejects anything itself.
In the other direction, ``protect`` seals a batch with one record in each datagram.

Modules
-------

From the wire upward:

- ``wire`` has the code points and TLS's encoding, and ``messages`` has the message formats.
- ``profile`` lists everything that can be negotiated. ``key_exchange``, ``key_schedule`` and
  ``signatures`` do the handshake's cryptography.
- ``record12`` and ``record13`` seal and open the records of one epoch, with the replay window from
  ``_proto.serial``. ``records`` splits datagrams and chooses the keys for each record.
- ``flights`` fragments and retransmits our messages, and ``reassembly`` joins the peer's.
  ``reliability`` ties the two together and handles ACKs.
- ``table`` is the state table, and ``handshake`` enforces it. Each message goes to ``hello`` until
  the version is known, and then to ``handshake12`` or ``handshake13``. Those three share the
  transcript and the checks of the peer's identity through ``context``.
- ``key_update`` handles the handshake messages that follow a 1.3 handshake.
- ``endpoint`` joins all of these.
"""

from .endpoint import DtlsEndpoint

__all__ = ["DtlsEndpoint"]
