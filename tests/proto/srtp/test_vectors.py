"""The published vectors of RFC 3711 appendix B and RFC 7714 16 and 17."""

import pytest

from trio_rtc._proto.srtp.ciphers import CounterMode, Gcm, derive

h = bytes.fromhex

SALT = b"Quid pro quo"
HEADER = h("8040f17b 8041f8d3 5501a0b2")
PAYLOAD = b"Gallia est omnis divisa in partes tres"
RTCP = h("81c8000d 4d617273 4e545031 4e545032 52545020 0000042a 0000e930 4c756e61" + "deadbeef" * 5)
RTCP_SSRC = 0x4D617273


def test_counter_mode_keystream():
    key, salt = h("2B7E151628AED2A6ABF7158809CF4F3C"), h("F0F1F2F3F4F5F6F7F8F9FAFBFCFD")
    keystream = CounterMode(key, salt, bytes(20)).seal_rtp(b"", bytes(1044512), 0, 0)[:-10]
    assert keystream[:48] == h(
        "E03EAD0935C95E80E166B16DD92B4EB4"
        "D23513162B02D0F72A43A2FE4A5F97AB"
        "41E95B3BB0A2E8DD477901E4FCA894C0"
    )
    assert keystream[-48:] == h(
        "EC8CDF7398607CB0F2D21675EA9EA1E4"
        "362B7C3C6773516318A077D7FC5073AE"
        "6A2CC3787889374FBEB4C81B17BA6C44"
    )


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (0, "C61E7A93744F39EE10734AFE3FF7A087"),
        (2, "30CBBC08863D8C85D49DB34A9AE1"),
        (1, "CEBE321F6FF7716B6FD4AB49AF256A15 6D38BAA48F0A0ACF3C34E2359E6CDBCE"),
    ],
)
def test_key_derivation(label, expected):
    key, salt = h("E1F97A0D3E018BE0D64FA32C06DE4139"), h("0EC675AD498AFEEBB6960B3AABE6")
    assert derive(key, salt, label, len(h(expected))) == h(expected)


@pytest.mark.parametrize(
    ("key_size", "sealed"),
    [
        (
            16,
            "f24de3a3 fb34de6c acba861c 9d7e4bca be633bd5 0d294e6f 42a5f47a 51c7d19b 36de3adf"
            "8833899d 7f27beb1 6a9152cf 765ee439 0cce",
        ),
        (
            32,
            "32b1de78 a822fe12 ef9f78fa 332e33aa b1801238 9a58e2f3 b50b2a02 76ffae0f 1ba63799"
            "b87b7aa3 db36dfff d6b0f9bb 7878d7a7 6c13",
        ),
    ],
)
def test_gcm_rtp(key_size, sealed):
    gcm = Gcm(bytes(range(key_size)), SALT)
    assert gcm.seal_rtp(HEADER, PAYLOAD, 0x5501A0B2, 0xF17B) == HEADER + h(sealed)
    assert gcm.open_rtp(HEADER + h(sealed), 12, 0x5501A0B2, 0xF17B) == PAYLOAD


def test_gcm_rtcp_encryption():
    assert Gcm(bytes(range(16)), SALT).seal_rtcp(RTCP, RTCP_SSRC, 0x5D4) == h(
        "81c8000d 4d617273 63e94885 dcdab67c a727d766 2f6b7e99 7ff5c0f7 6c06f32d"
        "c676a5f1 730d6fda 4ce09b46 86303ded 0bb9275b c84aa458 96cf4d2f c5abf872"
        "45d9eade 800005d4"
    )


def test_gcm_rtcp_decryption():
    sealed = h(
        "81c8000d 4d617273 d50ae4d1 f5ce5d30"
        "4ba297e4 7d470c28 2c3ece5d bffe0a50"
        "a2eaa5c1 110555be 8415f658 c61de047"
        "6f1b6fad 1d1eb30c 4446839f 57ff6f6c"
        "b26ac3be 800005d4"
    )
    gcm = Gcm(bytes(range(32)), SALT)
    assert gcm.open_rtcp(sealed, RTCP_SSRC, gcm.rtcp_word(sealed)) == RTCP


def test_gcm_rtcp_that_is_only_tagged():
    tagged = RTCP + h("841dd968 3dd78ec9 2ae58790 125f62b3 000005d4")
    gcm = Gcm(bytes(range(16)), SALT)
    assert gcm.open_rtcp(tagged, RTCP_SSRC, gcm.rtcp_word(tagged)) == RTCP
