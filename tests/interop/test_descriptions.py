"""What the gateway says about itself is read by other people's parsers, and matches its real answers."""

import copy

import jsonschema
import openapi_spec_validator
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from rig import Case

RULE = '[[rule]]\nname = "hot"\nmatch = "*/temp"\nkind = "threshold"\nabove = 80\n'
NOON = 1772452800
READINGS = [
    {"sensor": "a/temp", "time": NOON, "value": 90, "unit": "°C"},
    {"sensor": "b", "time": "2099-01-01T00:00:00Z", "value": 1},
    {"sensor": "gone", "value": 1},
    {"sensor": "v", "time": NOON, "sample_rate_hz": 2048, "unit": "g", "samples": [n % 9 for n in range(2048)]},
]
# What a route cannot answer without.
QUERIES = {
    "/ping": {"verbose": "true"},
    "/query": {"q": "SHOW MEASUREMENTS"},
    "/api/v1/resample": {"from_": "-1h", "every": "30m"},
    "/api/v1/snapshot": {"at": "now"},
    "/api/v1/spectrum": {"sensor": "v", "at": NOON + 0.5},
}


def undocumented(value, schema, schemas, place=""):
    """The places in an answer that its schema does not name."""

    def branches(schema):
        if "$ref" in schema:
            return branches(schemas[schema["$ref"].rsplit("/", 1)[1]])
        parts = [part for key in ("allOf", "oneOf", "anyOf") for part in schema.get(key, [])]
        return [schema] + [branch for part in parts for branch in branches(part)]

    found = branches(schema)
    if isinstance(value, list):
        items = {"anyOf": [branch["items"] for branch in found if "items" in branch]}
        return {name for item in value for name in undocumented(item, items, schemas, place)}
    if not isinstance(value, dict) or not any("properties" in branch for branch in found):
        return set()
    names = set()
    for key, inner in value.items():
        described = [branch["properties"][key] for branch in found if key in branch.get("properties", {})]
        if described:
            names |= undocumented(inner, {"anyOf": described}, schemas, f"{place}.{key}")
        elif not any(branch.get("additionalProperties") for branch in found):
            names.add(f"{place}.{key}")
    return names


class Descriptions(Case):
    def setUp(self):
        self.edge = self.gateway(RULE)
        self.document = self.edge.request("GET", "/openapi.json").json()
        self.expect(200, "POST", "/api/v1/readings", READINGS)
        self.expect(422, "POST", "/api/v1/readings", b"{", sensor='odd "name"\\')
        self.expect(200, "DELETE", "/api/v1/sensors", sensor="gone")

    def expect(self, status, method, path, body=None, **query):
        reply = self.edge.request(method, path, body, **query)
        self.assertEqual(reply.status, status, reply.body)
        responses = self.document["paths"][path][method.lower()]["responses"]
        schema = responses.get(str(status), responses["default"])["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), schema | {"components": self.document["components"]})
        self.assertEqual(undocumented(reply.json(), schema, self.document["components"]["schemas"]), set(), path)

    def test_the_document_is_valid_openapi(self):
        openapi_spec_validator.validate(copy.deepcopy(self.document))

    def test_every_json_answer_is_as_described(self):
        checked = 0
        for path, operations in self.document["paths"].items():
            answer = operations.get("get", {}).get("responses", {}).get("200", {})
            if "{" not in path and "application/json" in answer.get("content", {}):
                with self.subTest(path):
                    self.expect(200, "GET", path, **QUERIES.get(path, {}))
                    checked += 1
        self.assertGreater(checked, 9)
        self.expect(200, "GET", "/api/v1/readings", limit=1)
        self.expect(200, "PUT", "/api/v1/sensors", {"unit": "g"}, sensor="new")
        self.expect(200, "POST", "/api/v1/reload")
        self.expect(400, "GET", "/api/v1/snapshot", at="teatime")
        self.expect(400, "POST", "/write", b"broken")

    def test_prometheus_reads_the_metrics(self):
        families = text_string_to_metric_families(self.edge.request("GET", "/metrics").body.decode())
        totals = {}
        for sample in (sample for family in families for sample in family.samples):
            totals[sample.name] = totals.get(sample.name, 0) + sample.value
        self.assertEqual(totals["millrace_offset"], self.edge.api("GET", "latest")["offset"])
        self.assertEqual((totals["millrace_healthy"], totals["millrace_source_rejected_total"]), (1, 1))
        self.assertGreater(totals["millrace_written_bytes_total"], 0)
        self.assertGreater(totals["millrace_retained_from_seconds"], 0)
