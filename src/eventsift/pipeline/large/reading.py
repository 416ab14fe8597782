"""Reads a fit's tables in the way that their size calls for."""

from dataclasses import dataclass, replace
from typing import Self

from eventsift.errors import InputError
from eventsift.pipeline.history import sorted_by_content
from eventsift.pipeline.large.sampling import KeyDraw, in_words
from eventsift.pipeline.large.shelving import Shelved
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables, read_test
from eventsift.progress import say
from eventsift.tables import Files, RawTable, Source

# These are counts and not bytes, so that one input gives one model on any machine.
MOST_SEARCHED = 3_000_000  # With more rows, the search sees a sample,
SAMPLE = 2_000_000  # of about this many rows and events.
MOST_HELD = 16_000_000  # With more rows and events, the history lies on disk.
_THIN = 200_000  # Rows of each table from which the sample is planned.


@dataclass(frozen=True, eq=False)
class Reading:
    searched: Tables
    whole: Tables | None = None  # Where those are a sample: everything, in memory
    shelved: Shelved | None = None  # or on disk.
    words: str = ""  # How the sample was drawn.

    @classmethod
    def of(cls, source: Source, options: FitOptions) -> Self:
        files = Files.learn(options, source, options.events)
        raws: dict[str, RawTable] = {str(name): raw for name, raw in files.raw.items()}
        if test := read_test(options):
            raws["test"] = test
        sizes = {name: raw.frame.height for name, raw in raws.items()}
        rows, size = sizes["rows"] + sizes.get("test", 0), sum(sizes.values())
        if rows <= MOST_SEARCHED and size <= MOST_HELD:
            return cls(Tables.of(files, test, options))

        # Few rows are typed whole, so that the draw knows every key that has a label.
        most = {"rows": sizes["rows"] if sizes["rows"] <= MOST_SEARCHED else _THIN, "events": _THIN}
        thinned = {name: raw.sample(most[name]) for name, raw in files.raw.items()}
        thin = Tables.of(replace(files, raw=thinned), test and test.sample(_THIN), options)
        draw = KeyDraw.of(thin, sizes, (SAMPLE, 4 * SAMPLE), options)
        whole = shelved = None
        if size <= MOST_HELD:
            whole = Tables.of(files, test, options)
            whole = replace(whole, rows=sorted_by_content(whole.layout, whole.rows))
            if min(draw.shares) > 0.7:
                return cls(whole)
            drawn = {name: draw(name, table) for name, table in whole.parts().items()}
        else:
            _check_possible(options, size)
            shelved = Shelved(thin, sizes, options)
            del files, test, thinned  # Each raw table is freed once it is shelved.
            drawn = {name: shelved.add(name, raws.pop(name), draw) for name in reversed(sizes)}
        # Learners draw rows by position, so the sample's order is fixed too.
        drawn = {name: sorted_by_content(thin.layout, table) for name, table in drawn.items()}
        words = in_words(sum(table.height for table in drawn.values()), size, draw.key)
        say(f"Searching on {words}.")
        return cls(thin.holding(drawn), whole, shelved, words)


def _check_possible(options: FitOptions, size: int) -> None:
    if options.pseudo_labels or "gnn" in options.models:
        what = "--pseudo-labels" if options.pseudo_labels else "The learner 'gnn'"
        raise InputError(
            f"{what} needs everything in memory, and these tables have {size:,} rows, against a "
            f"limit of {MOST_HELD:,}. Leave it out, or use a shorter period."
        )
