import json

import pytest

from eventsift.errors import InputError
from eventsift.featurize.spec_files import from_json, read_specs
from eventsift.featurize.specs import KINDS, make, to_json
from eventsift.featurize.wording import describe
from eventsift.tables import Clock

HOUR = 3600 * 10**9


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_survives_json_and_describes_itself(kind):
    inputs = [make("factors", "a b") for _ in KINDS[kind].takes]
    spec = make(kind, *inputs, by=("k",), on=("v",), over=HOUR, whole=True, arg=0, title="mine")
    back = from_json(json.loads(json.dumps(to_json(spec))))
    assert (back, back.name, back.formula) == (spec, "mine", spec.formula)
    assert "{" not in describe(spec)


def test_a_file_is_read_as_the_design_shows_it(tmp_path):
    path = tmp_path / "specs.json"
    path.write_text('[{"kind": "distinct", "of": "ip", "by": ["bidder"], "over": "1h"}]')
    (spec,) = read_specs(path, Clock(), may_look_ahead=False)
    assert spec == make("distinct", "ip", by=("bidder",), over=HOUR)
    assert spec.name == "distinct(ip by bidder over 1h)"


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"kind": "cuont"}, "no kind 'cuont'. Did you mean count"),
        ({"kind": ["count"]}, "no kind"),
        ({"kind": "count", "window": "1h"}, "no field 'window'"),
        ({"kind": "count", "over": "soon"}, "not a duration"),
        ({"kind": "count", "over": "0s"}, "longer than nothing"),
        ({"kind": "count", "whole": True}, "--hindsight"),
        ({"kind": "count", "whole": "false"}, "true or false"),
        ({"kind": "count", "source": "labels"}, "only a part of other kinds"),
        ({"kind": "count", "by": "a", "on": ["b", "c"]}, "as many columns"),
        ({"kind": "count", "by": [7]}, "not a column"),
        ({"kind": "count", "name": "first"}, "taken by an earlier spec"),
        ({"kind": "ordinal"}, "only a part of other kinds"),
        ({"kind": "mean"}, 'takes 1 in "of", not 0'),
        ({"kind": "mean", "of": "@label"}, "never directly"),
        ({"kind": "mean", "of": {"kind": "label_rate"}}, "a feature that reads labels"),
        ({"kind": "peak"}, 'needs "over"'),
        ({"kind": "entropy", "of": "a", "over": "1h"}, 'cannot have "over"'),
        ({"kind": "above", "of": "a", "arg": "ten"}, "takes a number"),
        ({"kind": "hour", "of": "a", "arg": "Mars"}, "not a time zone"),
        ({"kind": "part", "of": "a", "arg": 0}, "has no parts"),
        ("ip", "is not a spec"),
    ],
)
def test_a_bad_spec_is_refused_by_its_place(held, message):
    with pytest.raises(InputError, match=f"spec 2: .*{message}"):
        read_specs([{"kind": "count", "name": "first"}, held], Clock(), may_look_ahead=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "Cannot read"), ("[{", "not valid JSON"), ("{}", "must hold a list")],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "specs.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_specs(tmp_path / "specs.json", None, may_look_ahead=False)
