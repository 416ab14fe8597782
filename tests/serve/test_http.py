"""The routes, their guards, and the command."""

import signal
import sys

import httpx2
import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from serve.traffic import model_of, table, traffic

import eventsift
from eventsift.cli.main import main
from eventsift.serve import Scorer, StoreError
from eventsift.serve.http.app import create_app
from eventsift.serve.http.limits import Limits

ROWS = [row | {"k": row["k"] or "c"} for row in traffic(2, 20, 100, 110)]
ROW = {"id": "new", "t": 120, "k": "a", "v": "b", "x": 0.7}
SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(scope="module")
def scorer(fitted, tmp_path_factory):
    with Scorer(fitted, tmp_path_factory.mktemp("state")) as scorer:
        yield scorer


def client_of(scorer, **limits):
    return TestClient(create_app(scorer, Limits(**limits)), base_url="http://127.0.0.1")


@pytest.fixture(scope="module")
def client(scorer):
    return client_of(scorer, max_rows=30, max_bytes=200_000)


def test_the_command_serves_every_route_and_exports(launch, fitted, tmp_path):
    process, address = launch()
    assert address.startswith("http://127.0.0.1:")
    events, kinds = traffic(3, 9, 100, 101), [{"v": "q", "weight": 9}]
    with httpx2.Client(base_url=address, trust_env=False) as http:

        def post(route, rows, **options):
            return http.post(route, json={"rows": rows, **options}).raise_for_status().json()

        assert http.get("/health").json() == {"status": "ok"}
        assert http.get("/docs").status_code == 200
        assert post("/tables/kinds", kinds) == {"updated": 1}
        assert post("/events", events) == {"new": 9, "held": 0, "late": 0}
        found = [post("/score", [row])["rows"][0] for row in ROWS]
        assert post("/labels", [{"id": ROWS[0]["id"], "y": True}]) == {"applied": 1, "waiting": 0}
        post("/score", [ROW | {"t": 90}])
        explained = post("/score", [ROW], record=False, reasons=True)["rows"][0]
        metrics = http.get("/metrics").text
    process.send_signal(signal.SIGTERM)
    process.wait()

    context = {"events": table(events), "join": [("kinds", table(kinds))]}
    assert found == eventsift.predict(fitted, table(ROWS), **context).to_dicts()
    assert explained["reason_1"] and explained["effect_1"]
    for line in (
        'eventsift_request_latency_seconds_count{route="/score"} 22.0',
        "eventsift_rows_scored_total 22.0",
        'eventsift_late_events_total{kind="rows"} 1.0',
        "eventsift_flag_rate 0.",
        "eventsift_unseen_values_total",
    ):
        assert line in metrics
    with Scorer(fitted, tmp_path / "state") as scorer:
        assert scorer.replayed == 0
    state, out = str(tmp_path / "state"), tmp_path / "out"
    assert main(["serve", str(fitted), "--state", state, "--export", str(out)]) == 0
    names = sorted(file.stem for file in out.iterdir())
    assert names == ["events", "labels", "rows", "tables-kinds"]


@pytest.mark.parametrize(
    ("route", "body", "status", "named"),
    [
        ("/score", {"rows": [ROW, ROW | {"x": "lots"}]}, 422, "row 2: column 'x'"),
        ("/score", {"rows": [ROW, {"id": "b", "t": 1, "k": "a", "x": 1}]}, 422, "'v' is missing"),
        ("/score", {"rows": [ROW | {"t": None}]}, 422, "'t'"),
        ("/score", {"rows": [ROW | {"t": "soon"}]}, 422, "'t'"),
        ("/score", {"rows": [ROW | {"t": 4_000_000_000}]}, 422, "'t' is over"),
        ("/events", {"rows": [ROW | {"t": -4_000_000_000}]}, 422, "'t' is over"),
        ("/score", {"rows": [ROW | {"t": 10**30}]}, 422, "'t'"),
        ("/score", {"rows": [ROW | {"k": ""}]}, 422, "'k' is empty"),
        ("/score", {"rows": [ROW | {"v": "v" * 140_000}]}, 422, "'v' is over the limit"),
        ("/score", {"rows": [ROW], "record": "no"}, 422, "'record'"),
        ("/score", {"rows": [ROW], "recrod": False}, 422, "'recrod'"),
        ("/score?record=false", {"rows": [ROW]}, 422, "in the body"),
        ("/score", {"rows": [ROW], "reasons": -1}, 422, "'reasons'"),
        ("/score", {"rows": [7]}, 422, "'rows'"),
        ("/score", [ROW], 422, "'rows'"),
        ("/score", {"rows": [ROW] * 31}, 413, "limit is 30"),
        ("/score", {"rows": [ROW | {"v": "v" * 200_000}]}, 413, "200,000 bytes"),
        ("/labels", {"rows": [{"id": "r0-1", "y": "perhaps"}]}, 422, "'y'"),
        ("/labels", {"rows": [{"id": "r0-1", "y": 1}, {"id": "none", "y": 1}]}, 422, "'id'"),
        ("/tables/kinds", {"rows": [{"v": None, "weight": 1}]}, 422, "'v'"),
        ("/tables/other", {"rows": []}, 404, "kinds"),
    ],
)
def test_a_bad_request_names_its_fault_and_changes_nothing(
    client, scorer, route, body, status, named
):
    def state():
        return scorer.recorded, scorer.score([ROW | {"t": 125}], record=False)

    before, answer = state(), client.post(route, json=body)
    assert (answer.status_code, named in answer.json()["detail"]) == (status, True), answer.text
    assert state() == before


def test_bodies_that_are_not_json_or_not_text(client):
    for body in (b"", b"{", b"\xff", b"[" * 100_000):
        assert client.post("/score", content=body).status_code == 400
    body = b'{"rows": [{"id": "\\ud800", "t": 1, "k": "a", "v": "b", "x": NaN}]}'
    assert "'id'" in client.post("/score", content=body).json()["detail"]
    assert client.post("/score", content=iter([b" " * 150_000] * 2)).status_code == 413


def test_a_full_disk_asks_for_a_retry(client, scorer, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(scorer._journal, "append", fail)
    assert client.post("/score", json={"rows": [ROW]}).status_code == 507


def test_a_token_guards_all_but_health(scorer):
    client = client_of(scorer, token="sesame")
    assert client.get("/health").status_code == 200
    for token, status in (("", 401), ("Bearer other", 401), ("Bearer sesame", 200)):
        headers = {"Authorization": token}
        assert client.get("/metrics", headers=headers).status_code == status
        assert client.post("/score", json={"rows": []}, headers=headers).status_code == status


def test_without_a_token_web_pages_are_refused(client):
    for headers in ({"Origin": "https://page.invalid"}, {"Host": "page.invalid"}):
        assert client.post("/score", json={"rows": []}, headers=headers).status_code == 403


def test_any_address_but_loopback_needs_a_token():
    with pytest.raises(eventsift.InputError, match="needs a token"):
        Limits().check("0.0.0.0")
    Limits(token="sesame").check("0.0.0.0")
    Limits().check("::1")


def test_a_missing_extra_says_how_to_install_it(fitted, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["serve", str(fitted), "--state", str(tmp_path)]) == 2
    assert ".[serve]" in capsys.readouterr().err


def test_a_hindsight_model_is_refused(tmp_path):
    model = model_of(table(traffic(0, 100)), ["x"], time="t", id="id", hindsight=True)
    with pytest.raises(eventsift.InputError, match=r"--hindsight.*later events"):
        Scorer(model, tmp_path)


@pytest.mark.parametrize("mode", GenerationMode)
@pytest.mark.parametrize("route", ["/score", "/events", "/labels", "/tables/{name}"])
def test_requests_drawn_from_the_schema_get_no_5xx(client, route, mode):
    operation = schemathesis.openapi.from_dict(client.get("/openapi.json").json())[route]["POST"]

    @given(operation.as_strategy(mode))
    @settings(SEEDED, max_examples=25)
    def check(case):
        body = case.body if isinstance(case.body, dict | list) else None
        assert client.post(route.replace("{name}", "kinds"), json=body).status_code < 500

    check()


ODD = st.sampled_from(["1e999", "-0", "1,5", " a ", "\0", "2024-13-01", "1e30", "9" * 40, "é", ""])
CELLS = ODD | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()


@given(
    route=st.sampled_from(["/score", "/events", "/labels", "/tables/kinds"]),
    field=st.sampled_from([*ROW, "y", "weight"]),
    cell=CELLS | st.lists(CELLS, max_size=2) | st.dictionaries(ODD, CELLS, max_size=2),
)
@settings(SEEDED, max_examples=300)
def test_one_odd_cell_in_a_good_row_gets_no_5xx(client, route, field, cell):
    row = ROW | {"id": "r0-1", "y": 1, "weight": 2, field: cell}
    assert client.post(route, json={"rows": [row]}).status_code in (200, 422)
