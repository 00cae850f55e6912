"""A synthetic language of scene captions, which can say exactly whether a sentence belongs to it.

One scene can be told at three levels, and in either sentiment:

1. `two happy cooks wash a pot in the kitchen.`
2. `two happy cooks are carefully washing their big pot near the stove in the kitchen.`
3. `in the kitchen, two jubilant cooks carefully wash their big pot while they smile beside the stove.`

Verbs and pronouns agree with the subject, `a` and `an` with the next word, every mood word with the sentiment, and the
person, verb, thing and fixture with the place.
"""

import random
import re
from dataclasses import dataclass, replace
from functools import cache

from textenv.data.corpus import Example
from textenv.data.lexicon import (
    ANYWHERE,
    GESTURES,
    IRREGULAR_PLURALS,
    MANNERS,
    MEN,
    MOODS,
    NUMBERS,
    PLACES,
    QUALITIES,
    WOMEN,
)
from textenv.tokenization.vocabulary import split_words

TEMPLATES = {
    1: "{count} {mood} {person} {verb} a {thing} in the {place} .",
    2: "{count} {mood} {person} {be} {manner} {verbing} {their} {quality} {thing} near the {fixture} in the {place} .",
    3: "in the {place} , {count} {hard_mood} {person} {manner} {verb} {their} {quality} {thing} "
    "while {they} {gesture} beside the {fixture} .",
}
_PRONOUNS = {"he": "his", "she": "her", "they": "their"}
_ARTICLE = re.compile(r"\ba(?= [aeiou])")


@dataclass(frozen=True)
class Setting:
    """What the words of a caption must agree on. `pronoun` gives the subject's number and gender."""

    place: str
    pronoun: str
    sentiment: str


@dataclass(frozen=True)
class Scene:
    """A setting, and a number in [0, 1) for each choice of word, so that it can be told again in another way."""

    setting: Setting
    choices: dict[str, float]


def captions(count: int, seed: int = 0) -> list[str]:
    """`count` valid sentences, at every level and in both sentiments."""
    rng = random.Random(seed)
    return [render(random_scene(rng), rng.choice(list(TEMPLATES))) for _ in range(count)]


def simplifications(count: int, seed: int = 0) -> list[Example]:
    """`count` pairs that tell one scene at level 2 or 3, and then at a lower one."""
    rng = random.Random(seed)
    drawn = ((random_scene(rng), *rng.choice([(3, 2), (3, 1), (2, 1)])) for _ in range(count))
    return [Example(render(scene, low), render(scene, high), float(low)) for scene, high, low in drawn]


def labelled(count: int, seed: int = 0) -> list[Example]:
    """`count` sentences with their level and their sentiment. Each one's source is its scene in the other sentiment."""
    rng, examples = random.Random(seed), []
    for _ in range(count):
        scene, level = random_scene(rng), rng.choice(list(TEMPLATES))
        (other,) = MOODS.keys() - {scene.setting.sentiment}
        opposite = Scene(replace(scene.setting, sentiment=other), scene.choices)
        examples.append(Example(render(scene, level), render(opposite, level), float(level), scene.setting.sentiment))
    return examples


def random_scene(rng: random.Random) -> Scene:
    pronoun = rng.choice(["he", "she", "they"])
    setting = Setting(rng.choice(list(PLACES)), pronoun, rng.choice(list(MOODS)))
    choices = {slot: rng.random() for slot in _slots(setting)}
    return Scene(setting, choices | {"verbing": choices["verb"], "hard_mood": choices["mood"]})


def render(scene: Scene, level: int) -> str:
    words = {slot: options[int(scene.choices[slot] * len(options))] for slot, options in _slots(scene.setting).items()}
    return _ARTICLE.sub("an", TEMPLATES[level].format_map(words)).replace(" ,", ",").replace(" .", ".")


def is_valid(text: str) -> bool:
    """Whether some scene renders as `text`, however its punctuation is spaced."""
    words = split_words(text)
    plain = ["a" if word == "an" else word for word in words]
    if _ARTICLE.sub("an", " ".join(plain)) != " ".join(words):
        return False
    patterns = (pattern for place in PLACES.keys() & plain for pattern in _patterns(place))
    return any(len(p) == len(plain) and all(map(frozenset.__contains__, p, plain)) for p in patterns)


@cache
def _patterns(place: str) -> list[list[frozenset[str]]]:
    """For each way to tell a scene in `place`, the words allowed at each position."""
    return [
        [frozenset(slots[part[1:-1]] if part.startswith("{") else [part]) for part in template.split()]
        for slots in (_slots(Setting(place, pronoun, sentiment)) for pronoun in _PRONOUNS for sentiment in MOODS)
        for template in TEMPLATES.values()
    ]


@cache
def _slots(setting: Setting) -> dict[str, tuple[str, ...]]:
    """The words that may fill each slot of a template."""
    place, plural = PLACES[setting.place], setting.pronoun == "they"
    ruled_out = {"he": WOMEN, "she": MEN}.get(setting.pronoun, ())
    people = [person for person in place.people * 4 + ANYWHERE if person not in ruled_out]
    plain_moods, hard_moods = zip(*MOODS[setting.sentiment], strict=True)
    return {
        "count": (*NUMBERS, "the") if plural else ("a", "the"),
        "mood": plain_moods,
        "hard_mood": hard_moods,
        "person": tuple(map(_plural, people) if plural else people),
        "be": ("are" if plural else "is",),
        "manner": MANNERS[setting.sentiment],
        "verb": place.verbs if plural else tuple(map(_with_s, place.verbs)),
        "verbing": tuple(verb.removesuffix("e") + "ing" for verb in place.verbs),
        "their": (_PRONOUNS[setting.pronoun],),
        "quality": QUALITIES,
        "thing": place.things,
        "they": (setting.pronoun,),
        "gesture": GESTURES[setting.sentiment] if plural else tuple(map(_with_s, GESTURES[setting.sentiment])),
        "fixture": place.fixtures,
        "place": (setting.place,),
    }


def _plural(noun: str) -> str:
    return noun[:-3] + "men" if noun.endswith("man") else IRREGULAR_PLURALS.get(noun, _with_s(noun))


def _with_s(word: str) -> str:
    if word.endswith(("s", "x", "sh", "ch")):
        return word + "es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + "s"
