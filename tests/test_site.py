"""The parts of the manual's site that need no Sphinx. `nox -s docs` builds and checks the whole."""

import attrs
import pytest

import trio_rtc
from docs.site import docstrings, links, pages, reference


def test_links_follow_the_pages_to_their_places_and_code_is_left_alone():
    text = (
        "[a](../README.md#limits) [b](ice.md) [c](../examples/chat.py) [d](https://x.example/y.md)\n"
        "<!-- test\nsecret\n-->\n"
        "`calls[0](x)`\n```js\ncalls[0](y)\n```\n"
    )
    converted, linked = pages.convert("docs/page.md", text)
    assert converted == (
        "[a](overview.md#limits) [b](ice.md) [c](code/examples/chat.py.md)"
        " [d](https://x.example/y.md)\n\n\n\n`calls[0](x)`\n```js\ncalls[0](y)\n```\n"
    )
    assert linked == ["README.md", "docs/ice.md", "examples/chat.py"]


def test_a_new_name_appears_with_its_fields_and_public_types(monkeypatch):
    @attrs.frozen(kw_only=True)
    class Novelty:
        """A new value.

        Attributes:
            state: Explained over
                two lines.
        """

        state: trio_rtc.IceState
        limits: trio_rtc.Limits = attrs.field(factory=trio_rtc.Limits)

    monkeypatch.setattr(trio_rtc, "Novelty", Novelty, raising=False)
    monkeypatch.setattr(trio_rtc, "__all__", [*trio_rtc.__all__, "Novelty"])
    text = " ".join(" ".join(page for _, page in reference.core_pages()).split())
    assert (
        ".. py:class:: Novelty(*, state: IceState, limits: Limits = Limits()) A new value."
        " .. py:attribute:: state :type: IceState Explained over two lines."
        " .. py:attribute:: limits :type: Limits .. py:"
    ) in text
    assert "trio_rtc._" not in text


def test_a_constant_is_explained_by_the_string_after_it():
    assert docstrings.of_constant("Kind", trio_rtc.Kind) == "What a track carries."
    assert docstrings.of_constant("Unknown", object()) == ""


@pytest.mark.parametrize(
    ("name", "address"),
    [
        ("OSError", f"{links.PYTHON}/exceptions.html#OSError"),
        ("Callable", f"{links.PYTHON}/collections.abc.html#collections.abc.Callable"),
        ("datetime", f"{links.PYTHON}/datetime.html#datetime.datetime"),
        ("ReceiveChannel", f"{links.TRIO}/reference-io.html#trio.abc.ReceiveChannel"),
        ("trio.WouldBlock", f"{links.TRIO}/reference-core.html#trio.WouldBlock"),
        ("trio.MisspeltResourceError", None),
        ("trio.open_tcp_stream", None),
    ],
)
def test_a_foreign_name_gets_its_address_or_none(name, address):
    assert links.address(name) == address
