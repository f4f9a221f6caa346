"""examples/file_transfer.py, run as a program and used through its page."""

import hashlib
import random

import pytest

from tests.interop.web import keep_screenshot
from tests.lab.waiting import eventually

from .example_page import open_rigged

RESULTS = "() => [...document.querySelectorAll('#results li')].map(line => line.textContent)"
# Names that no file on this disk could have. Each file holds its own name.
CHOOSE = """names => {
  const chosen = new DataTransfer(), input = document.querySelector("#file");
  for (const name of names) chosen.items.add(new File([name], name));
  input.files = chosen.files;
  input.onchange();
}"""
# A disk that gives the first piece of a file, and the next only when `rig.read` is called.
SLOW_DISK = """() => {
  const {slice} = Blob.prototype;
  Blob.prototype.slice = function (start, end) {
    if (!start) return slice.call(this, start, end);
    return {arrayBuffer: () => new Promise((...both) => ([rig.read, rig.fail] = both))};
  };
}"""


@pytest.fixture
async def transfer(open_browser, tmp_path):
    browser, limit = await open_browser("chromium"), ("--max-size", "3000000")
    async with open_rigged(browser, tmp_path, "file_transfer", *limit) as (server, page):
        await eventually(lambda: page.can_use("#file"))
        yield server, page, tmp_path / "received"


async def results(page, count):
    """The oldest first."""
    lines = await eventually(lambda: page.call(RESULTS), lambda lines: len(lines) == count)
    assert await page.is_in_sight("#results li")
    return lines[::-1]


async def test_files_are_saved_whole_under_their_own_names_and_never_overwritten(
    transfer, tmp_path
):
    server, page, folder = transfer
    content = random.Random(1).randbytes(3_000_000)
    source, large, empty = tmp_path / "my film.bin", tmp_path / "large", tmp_path / "empty"
    source.write_bytes(content)
    large.write_bytes(bytes(5_000_000))
    empty.touch()
    await page.page.choose_file("#file", source, large, empty)
    assert await results(page, 3) == [
        f"Saved my film.bin SHA-256 {hashlib.sha256(content).hexdigest()}",
        "Not saved: large The file is over 3000000 bytes.",
        f"Saved empty SHA-256 {hashlib.sha256().hexdigest()}",
    ]
    await keep_screenshot(page.page, "file_transfer")
    names = {name: name for name in ("हिन्दी.txt", "👩🏽‍🚀.png", "re\u0301sume\u0301.pdf", "a & b")}
    names |= {"my film.bin": "my film (2).bin", "../up": "_up", "<img src=x>": "_img src=x_"}
    names |= {f"photo {number}": f"photo {number}" for number in range(70)}
    await page.call(CHOOSE, list(names))
    for line, name in zip((await results(page, 80))[3:], names.values(), strict=True):
        assert line.startswith(f"Saved {name} SHA-256")
    await server.interrupt()
    expected = {saved: sent.encode() for sent, saved in names.items()}
    expected |= {"my film.bin": content, "empty": b""}
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == expected


async def test_a_file_that_is_cut_off_never_has_its_name(transfer, tmp_path):
    async def send_a_part():
        await eventually(lambda: page.can_use("#file"))
        await page.page.choose_file("#file", source)
        (part,) = await eventually(lambda: [p for p in folder.iterdir() if p.stat().st_size])
        assert part.match(".*.part")

    async def is_given_up(count, why):
        assert (await results(page, count))[-1] == f"Not saved: report.pdf {why}"
        await eventually(lambda: not any(folder.iterdir()))

    server, page, folder = transfer
    source = tmp_path / "report.pdf"
    source.write_bytes(bytes(200_000))
    await page.call(SLOW_DISK)
    await send_a_part()
    await keep_screenshot(page.page, "file_transfer-sending")
    await page.click("#cancel")
    await page.call("() => rig.read(new ArrayBuffer(1))")
    await is_given_up(1, "You cancelled it.")
    await send_a_part()
    await page.call("() => rig.fail()")
    await is_given_up(2, "The browser could not read it.")
    await send_a_part()
    await page.click(page.stop)
    await page.call("() => rig.read(new ArrayBuffer(1))")
    await is_given_up(3, "The transfer was cut off.")
    await page.connect()
    await send_a_part()
    await server.interrupt()
    await page.is_told("The server has ended the call")
    await page.call("() => rig.read(new ArrayBuffer(1))")
    await is_given_up(4, "The transfer was cut off.")
