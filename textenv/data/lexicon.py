"""The words of the built-in grammar."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """Who is found in a place, what they do there, to which things, and what stands nearby."""

    people: tuple[str, ...]
    verbs: tuple[str, ...]
    things: tuple[str, ...]
    fixtures: tuple[str, ...]


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _place(*word_lists: str) -> Place:
    return Place(*map(_words, word_lists))


PLACES = {
    "kitchen": _place(
        "cook chef waiter waitress",
        "wash rinse dry",
        "pot pan spoon ladle whisk bowl kettle plate fork colander",
        "stove oven fridge sink pantry",
    ),
    "garden": _place(
        "gardener botanist florist beekeeper",
        "water plant prune",
        "rose tulip fern daisy orchid lily shrub seedling vine geranium",
        "hedge fountain shed trellis sundial",
    ),
    "library": _place(
        "librarian reader scholar poet",
        "read borrow browse",
        "book novel atlas journal magazine dictionary manuscript pamphlet almanac biography",
        "bookcase staircase catalogue lectern armchair",
    ),
    "workshop": _place(
        "carpenter joiner apprentice craftsman",
        "sand varnish repair",
        "chair stool drawer plank frame cradle chest cabinet crate cupboard",
        "workbench lathe vise sawhorse grindstone",
    ),
    "harbour": _place(
        "sailor fisherman captain docker",
        "haul secure untangle",
        "rope net sail anchor chain buoy cable mooring harness towline",
        "pier lighthouse ferry crane jetty",
    ),
    "studio": _place(
        "painter sculptor artist illustrator",
        "paint sketch finish",
        "portrait landscape mural canvas poster banner fresco figure mask miniature",
        "easel kiln skylight pedestal mirror",
    ),
    "classroom": _place(
        "teacher pupil tutor student",
        "mark check correct",
        "essay worksheet notebook report diagram chart quiz project summary exercise",
        "blackboard globe projector locker radiator",
    ),
    "hospital": _place(
        "nurse doctor surgeon medic",
        "sterilise prepare discard",
        "bandage syringe scalpel thermometer splint needle swab stethoscope dressing catheter",
        "stretcher scanner incubator elevator wheelchair",
    ),
    "market": _place(
        "grocer merchant shopper vendor",
        "weigh choose squeeze",
        "apple melon peach cabbage onion pumpkin lemon mango tomato turnip",
        "stall awning barrow kiosk archway",
    ),
    "barn": _place(
        "farmer shepherd milkmaid rancher",
        "feed groom lead",
        "goat calf pony lamb piglet donkey cow foal mule heifer",
        "trough haystack tractor manger silo",
    ),
    "theatre": _place(
        "actor actress dancer director",
        "wear adjust remove",
        "costume wig crown cloak veil helmet gown tiara robe cape",
        "curtain stage balcony spotlight trapdoor",
    ),
    "garage": _place(
        "mechanic driver welder motorist",
        "oil replace tighten",
        "bolt axle wheel brake clutch piston hinge valve bearing gasket",
        "ramp truck compressor hoist van",
    ),
    "bakery": _place(
        "baker confectioner caterer cashier",
        "bake slice glaze",
        "loaf cake pie tart bun muffin bagel pastry biscuit scone",
        "counter mixer till showcase rack",
    ),
    "laboratory": _place(
        "chemist physicist technician researcher",
        "heat fill empty",
        "flask beaker vial tube pipette crucible cylinder funnel jar dish",
        "microscope centrifuge freezer burner laser",
    ),
    "stadium": _place(
        "athlete coach referee champion",
        "throw catch toss",
        "ball javelin discus baton frisbee towel jersey glove medal hoop",
        "scoreboard goalpost podium grandstand hurdle",
    ),
    "office": _place(
        "clerk manager accountant businesswoman",
        "sign print staple",
        "letter contract invoice memo receipt form budget schedule cheque agenda",
        "desk copier cubicle shredder computer",
    ),
    "forest": _place(
        "ranger hiker camper woodsman",
        "gather collect examine",
        "acorn mushroom twig pinecone berry feather chestnut leaf branch truffle",
        "oak stream boulder cabin waterfall",
    ),
    "conservatory": _place(
        "musician composer conductor soloist",
        "play tune practise",
        "violin cello flute guitar harp trumpet oboe banjo clarinet drum",
        "piano organ loudspeaker microphone harpsichord",
    ),
    "airport": _place(
        "pilot stewardess passenger porter",
        "carry lift unpack",
        "suitcase backpack briefcase parcel satchel trunk handbag holdall package carton",
        "gate runway escalator carousel lounge",
    ),
    "museum": _place(
        "curator historian guide archaeologist",
        "dust restore display",
        "vase fossil statue coin shield urn tablet relic sword amulet",
        "column mummy tapestry skeleton chariot",
    ),
    "boutique": _place(
        "tailor seamstress designer model",
        "stitch fold iron",
        "shirt skirt jacket blouse coat waistcoat sleeve collar apron sweater",
        "mannequin wardrobe loom rail screen",
    ),
    "nursery": _place(
        "nanny toddler babysitter nursemaid",
        "cuddle shake hide",
        "doll rattle puppet blanket pillow teddy balloon robot kite marble",
        "cot playpen pram dollhouse slide",
    ),
    "mine": _place(
        "miner geologist prospector foreman",
        "polish crack inspect",
        "nugget crystal diamond ruby emerald opal pebble sapphire garnet geode",
        "shaft tunnel wagon pulley lantern",
    ),
    "aquarium": _place(
        "diver biologist keeper trainer",
        "observe photograph measure",
        "turtle octopus eel shark crab lobster penguin otter seahorse dolphin",
        "tank reef pool grotto walkway",
    ),
}

ANYWHERE = ("man", "woman", "boy", "girl", "grandfather", "grandmother", "visitor", "child")
"""People who may be in any place."""

WOMEN = _words("woman girl grandmother waitress milkmaid actress businesswoman stewardess seamstress nursemaid")
MEN = _words("man boy grandfather craftsman fisherman woodsman foreman")

MOODS = {
    "positive": (
        ("happy", "jubilant"),
        ("kind", "benevolent"),
        ("calm", "serene"),
        ("brave", "intrepid"),
        ("smart", "astute"),
        ("friendly", "affable"),
        ("lively", "exuberant"),
        ("polite", "courteous"),
    ),
    "negative": (
        ("sad", "despondent"),
        ("mean", "malevolent"),
        ("angry", "irate"),
        ("scared", "apprehensive"),
        ("silly", "obtuse"),
        ("grumpy", "cantankerous"),
        ("lazy", "lethargic"),
        ("rude", "insolent"),
    ),
}
"""A plain and a hard word for each mood. The two sentiments list opposites in the same order, here and below."""

MANNERS = {
    "positive": ("carefully", "gently", "cheerfully", "patiently", "skilfully", "eagerly"),
    "negative": ("carelessly", "roughly", "gloomily", "impatiently", "clumsily", "reluctantly"),
}

GESTURES = {
    "positive": ("smile", "laugh", "sing", "whistle", "cheer", "relax"),
    "negative": ("frown", "cry", "groan", "grumble", "complain", "fidget"),
}

QUALITIES = ("big", "small", "new", "old", "first", "last", "best", "favourite", "only", "other", "second", "third")
NUMBERS = ("two", "three", "four", "five", "several")

IRREGULAR_PLURALS = {"child": "children"}
