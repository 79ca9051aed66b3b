from prometheus_client.parser import text_string_to_metric_families

from hookop.core.annotations import Identity
from hookop.core.verdict import status_of
from hookop.testing import wait_until


def wait_state(cluster, name, state, resource="widgets"):
    def current():
        return status_of(cluster.get(resource, name), Identity()).state

    wait_until(lambda: current() == state, lambda: f"{name} to be {state}, not {current()}")


def listed(http, **query):
    """Every item, page by page."""
    items = []
    while True:
        response = http.get("/v1/objects", params=query)
        assert response.status_code == 200, response.text
        page = response.json()
        assert len(page["items"]) <= query.get("limit", 100)
        items += page["items"]
        if page["continue"] is None:
            return items
        query["continue"] = page["continue"]


def names(items):
    return [item["name"] for item in items]


def metric(http, name, /, **labels):
    """The sum of the series with these labels; None where there is none."""
    samples = [s for family in text_string_to_metric_families(http.get("/metrics").text) for s in family.samples]
    values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(values) if values else None
