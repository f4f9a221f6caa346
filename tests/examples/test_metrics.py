"""The Prometheus example, read by Prometheus's own parser."""

import http.client
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ..interop.web import EXAMPLES, open_server
from ..lab.waiting import eventually


def get(url, path):
    client = http.client.HTTPConnection(urlsplit(url).netloc, timeout=10)
    try:
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode()
    finally:
        client.close()


def scrape(url):
    return {
        (sample.name, family.type, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(url, "/metrics")[1])
        for sample in family.samples
    }


@pytest.mark.slow
async def test_it_serves_counters_and_gauges_that_follow_its_calls(namespace, tmp_path):
    duplicates = "trio_rtc_drops_total", "counter", "duplicate"
    async with open_server(tmp_path, EXAMPLES / "metrics.py") as server:
        found = await eventually(lambda: scrape(server.url), lambda found: found[duplicates] > 3)
        assert found["trio_rtc_connections", "gauge", "connected"] == 2
        assert found["trio_rtc_connections_opened_total", "counter"] >= 2
        assert found["trio_rtc_failures_total", "counter", "no-path"] == 0
        assert found["trio_rtc_traffic_bytes_total", "counter", "sent"] > 1000
        assert found["trio_rtc_lag_seconds_total", "counter"] >= 0
        assert {key[1] for key in found} == {"counter", "gauge"}
        assert get(server.url, "/other")[0] == 404
        await server.interrupt()
