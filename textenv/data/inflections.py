"""The inflected forms of English words, which word lists leave out."""

import re

_IRREGULAR = """
be am is are was were been, have has had, do does did done, go went gone, can cannot, bear bore born borne,
beat beaten, become became, begin began begun, bend bent, bite bit bitten, bleed bled, blow blew blown,
break broke broken, bring brought, build built, burn burnt, buy bought, catch caught, choose chose chosen, come came,
deal dealt, die dying, dig dug, draw drew drawn, dream dreamt, drink drank drunk, drive drove driven, eat ate eaten,
fall fell fallen, feed fed, feel felt, fight fought, find found, flee fled, fly flew flown, forbid forbade forbidden,
forget forgot forgotten, forgive forgave forgiven, freeze froze frozen, get got gotten, give gave given,
grow grew grown, hang hung, hear heard, hide hid hidden, hold held, keep kept, know knew known, lay laid, lead led,
learn learnt, leave left, lend lent, lie lay lain lying, light lit, lose lost, make made, mean meant, meet met,
overcome overcame, pay paid, ride rode ridden, ring rang rung, rise rose risen, run ran, say said, see saw seen,
seek sought, sell sold, send sent, shake shook shaken, shine shone, shoot shot, show shown, sing sang sung,
sink sank sunk, sit sat, sleep slept, slide slid, speak spoke spoken, spend spent, stand stood, steal stole stolen,
stick stuck, strike struck, swear swore sworn, sweep swept, swim swam swum, take took taken, teach taught,
tear tore torn, tell told, think thought, throw threw thrown, tie tying, understand understood, wake woke woken,
wear wore worn, win won, withdraw withdrew withdrawn, write wrote written, child children, foot feet, half halves,
knife knives, leaf leaves, life lives, man men, mouse mice, shelf shelves, thief thieves, tooth teeth, wife wives,
wolf wolves, woman women, bad worse worst, far further furthest farther farthest, good better best
"""
_IRREGULAR_FORMS = {word: forms for word, *forms in map(str.split, _IRREGULAR.split(","))}
_ENDINGS = {"noun": ("s",), "verb": ("s", "ed", "ing"), "adjective": ("er", "est", "ly"), "": ("s", "ed", "ing")}


def inflections(word: str, part_of_speech: str = "") -> set[str]:
    """Forms of `word`, among them some that English lacks. With no part of speech, those of a noun and of a verb."""
    regular = {form for ending in _ENDINGS.get(part_of_speech, ()) for form in _with_ending(word, ending)}
    return regular.union(_IRREGULAR_FORMS.get(word, ()))


def _with_ending(word: str, ending: str) -> list[str]:
    if re.search("[^aeiou]y$", word) and ending != "ing":
        return [word[:-1] + ("ies" if ending == "s" else "i" + ending)]
    if ending == "s":
        return [word + "s", word + "es"] if re.search("([sxzo]|[cs]h)$", word) else [word + "s"]
    if ending == "ly":
        return [word + "ly", word[:-1] + "y"] if word.endswith("le") else [word + "ly"]
    if word.endswith("e"):
        return [word + ending if ending == "ing" and word.endswith("ee") else word[:-1] + ending]
    may_double = re.search("[^aeiou][aeiou][^aeiouwxy]$", word)
    return [word + ending, word + word[-1] + ending] if may_double else [word + ending]
