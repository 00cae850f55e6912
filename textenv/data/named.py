"""The public data sets that load by name. docs/data.md has their licences and credits."""

import json
import zipfile

from textenv.data.corpus import Corpus, Example, letters_and_digits
from textenv.data.download import FILES
from textenv.data.tables import read_aligned, read_lines


def coco() -> Corpus[str]:
    """Texygen's 10,000 training and 10,000 test captions. The last 500 training lines are for validation."""
    train = _lines("coco/image_coco.txt")
    return Corpus(train[:-500], train[-500:], _lines("coco/test_coco.txt"), "coco")


def coco120k() -> Corpus[str]:
    """COCO captions in order of image id: 10,000 for testing, 10,000 for validation, 120,000 for training."""
    with zipfile.ZipFile(FILES["coco120k/reference.zip"].fetch()) as archive:
        images = json.loads(archive.read("answer.json"))
    by_id = {int(image): captions for image, (captions, *_) in images.items()}
    texts = [" ".join(caption.lower().split()) for image in sorted(by_id) for caption in by_id[image]]
    return Corpus(texts[20_000:140_000], texts[10_000:20_000], texts[:10_000], "coco120k")


def news() -> Corpus[str]:
    """EMNLP2017 WMT News, as Texygen has it."""
    return _news("news", "emnlp_news.txt")


def news20k() -> Corpus[str]:
    """About 20,000 sentences of the same news, with the same test set."""
    return _news("news20k", "emnlp_news_min.txt", "valid.txt")


def _news(name: str, *training_files: str) -> Corpus[str]:
    """The training files less any test sentence. Their last 1,000 lines are for validation."""
    test = _lines(f"{name}/test_emnlp.txt")
    held_out = set(map(letters_and_digits, test))
    lines = [line for file in training_files for line in _lines(f"{name}/{file}")]
    train = [line for line in lines if letters_and_digits(line) not in held_out]
    return Corpus(train[:-1000], train[-1000:], test, name)


def asset() -> Corpus[Example]:
    """Ten simplifications of each source. Of the 2,000 sources that are not for testing, 200 are for validation."""

    def pairs(name: str) -> list[Example]:
        return _pairs(f"asset/asset.{name}.orig", [f"asset/asset.{name}.simp.{number}" for number in range(10)])

    train = pairs("valid")
    return Corpus(train[:-2000], train[-2000:], pairs("test"), "asset")


def onestop() -> Corpus[Example]:
    """News sentences that teachers rewrote. A level is that of the simpler one's article: 1 or 2, out of 3."""
    pairs = []
    for name, level, order in (("ADV-ELE", 1.0, 1), ("ADV-INT", 2.0, 1), ("ELE-INT", 1.0, -1)):
        for block in "\n".join(_lines(f"onestop/{name}.txt")).split("*******"):
            if len(lines := block.strip().split("\n")[::order]) == 2:
                pairs.append(Example(lines[1], lines[0], level))
    return Corpus(list(dict.fromkeys(pairs)), source="onestop").with_held_out()


def yelp() -> Corpus[Example]:
    """Review sentences. Each test sentence is the source of four human rewrites in the other style."""
    styles = dict(enumerate(("negative", "positive")))

    def labelled(*stems: str) -> list[Example]:
        files = [(f"yelp/{stem}.{number}", style) for number, style in styles.items() for stem in stems]
        return [Example(text, style=style) for name, style in files for text in _lines(name)]

    held_out = {letters_and_digits(example.text) for example in labelled("sentiment.dev", "sentiment.test")}
    train = [
        example for example in labelled("shen.dev", "shen.test") if letters_and_digits(example.text) not in held_out
    ]
    test = [
        pair._replace(style=styles[1 - number])
        for number in styles
        for pair in _pairs(f"yelp/sentiment.test.{number}", [f"yelp/reference{each}.{number}" for each in range(4)])
    ]
    return Corpus(train, labelled("sentiment.dev"), test, "yelp")


def _pairs(sources: str, references: list[str]) -> list[Example]:
    files = read_aligned([FILES[name].fetch() for name in (sources, *references)])
    return [Example(text, source) for source, *texts in zip(*files, strict=True) for text in texts]


def _lines(name: str) -> list[str]:
    return read_lines(FILES[name].fetch())
