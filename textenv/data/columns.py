"""Which column of a table is which, by its heading. A choice that would be a guess is refused."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from textenv.data.table import Table, normalized
from textenv.errors import InputError, require

HEADINGS = {
    "text": ("text", "sentence", "caption", "review", "prompt"),
    "source": ("source", "complex", "original"),
    "simple": ("simple", "simplified", "simplification", "reference", "target"),
    "level": ("level", "grade", "difficulty", "cefr"),
    "word": ("word", "headword", "lemma"),
    "style": ("style", "label", "sentiment"),
}
"""The headings that each kind of column is known by."""


def _levels_of(kind: str) -> set[str]:
    """Headings such as `simplified grade`, which say whose level they hold."""
    return {name for a in HEADINGS[kind] for b in HEADINGS["level"] for name in (f"{a} {b}", f"{b} {a}")}


_SIMPLE_LEVELS, _SOURCE_LEVELS = _levels_of("simple"), _levels_of("source")
KNOWN_HEADINGS = frozenset[str]().union(*HEADINGS.values(), _SIMPLE_LEVELS, _SOURCE_LEVELS)


def find_columns(
    table: Table, required: Sequence[str], optional: Sequence[str], named: Mapping[str, str]
) -> dict[str, int]:
    """The index of each kind's column. `named` has the headings that the user chose. An optional kind may be absent."""
    kinds = [*required, *optional]
    places = {kind: find_named(table, named[kind]) for kind in kinds if kind in named}
    for kind in (kind for kind in kinds if kind not in named):
        free = {place: normalized(name) for place, name in enumerate(table.header) if place not in places.values()}
        choices, certain = _choices(table, free, kind, kinds)
        if len(choices) == 1 and certain:
            places[kind] = choices[0]
        elif choices:
            _require_different(table, choices)
            listed = " or ".join(repr(table.header[place]) for place in choices)
            raise InputError(f"In {table.name}, the {kind} column could be {listed}. {table.how_to_pick(kind)}")
        elif kind in required:
            raise InputError(f"{table.name} has no {kind} column among {_listed(table)}. {table.how_to_pick(kind)}")
    return places


def find_named(table: Table, heading: str) -> int:
    """The index of the column with this heading: as written or, failing that, in any letter case."""
    header, name = list(map(normalized, table.header)), normalized(heading)
    places = [place for place, each in enumerate(table.header) if each == heading]
    places = places or [place for place, each in enumerate(header) if each == name]
    if not places:
        hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, header, 1))
        raise InputError(f"{table.name} has no column {name!r} among {_listed(table)}.{hint}")
    _require_different(table, places)
    return places[0]


def _choices(table: Table, free: dict[int, str], kind: str, kinds: Sequence[str]) -> tuple[list[int], bool]:
    """The columns that could be of this kind, and whether a single one may be taken without asking."""
    if kind == "level":
        return _level_choices(free, table, paired="simple" in kinds)
    known = [place for place, name in free.items() if name in HEADINGS[kind]]
    if kind == "text" and not known:
        return _sources_as_text(table, free, alone=len(kinds) == 1)
    exact = [place for place in known if free[place] == kind != "source"]  # A `source` may be a web site's name.
    return exact or known, True


def _sources_as_text(table: Table, free: dict[int, str], *, alone: bool) -> tuple[list[int], bool]:
    """A source column is the text if no other column could be. Beside a rewrite, a level or style may be either's."""
    sources = [place for place, name in free.items() if name in HEADINGS["source"]]
    rewrites = [place for place, name in free.items() if name in HEADINGS["simple"]]
    unknown = [place for place, name in free.items() if name not in KNOWN_HEADINGS and "id" not in name.split()]
    rivals = [place for place in unknown if table.has_words(place)] + ([] if alone else rewrites)
    return sources + rivals if sources else [], True


def _level_choices(free: dict[int, str], table: Table, *, paired: bool) -> tuple[list[int], bool]:
    """In a table of pairs, the level is the simple sentence's."""
    levels = [place for place, name in free.items() if not set(name.split()).isdisjoint(HEADINGS["level"])]
    simple = [place for place in levels if free[place] in _SIMPLE_LEVELS]
    bare = [place for place in levels if free[place] in HEADINGS["level"]]
    if not paired:
        return [place for place in bare if free[place] == "level"] or bare + simple, True
    if simple:
        return simple, True
    levels = [place for place in levels if free[place] not in _SOURCE_LEVELS]
    header = list(map(normalized, table.header))
    before = {name for place in bare if free[place] != "level" for name in header[:place]}
    follows_source = not before.isdisjoint(HEADINGS["source"]) and before.isdisjoint(HEADINGS["simple"])
    return levels if bare else [], not follows_source


def _require_different(table: Table, places: Sequence[int]) -> None:
    names = [normalized(table.header[place]) for place in places]
    require(len(set(names)) == len(names), f"{table.name} has two columns headed {names[-1]!r}. Rename one.")


def _listed(table: Table) -> str:
    return repr(", ".join(table.header)[:200])
