"""The public data sets that load by name. docs/data.md has their licences and credits."""

import json
import zipfile
from collections.abc import Callable

from textenv.data.corpus import Corpus, letters_and_digits
from textenv.data.download import RemoteFile
from textenv.data.files import read_lines

_GITHUB = "https://raw.githubusercontent.com"
_TEXYGEN = f"{_GITHUB}/geek-ai/Texygen/3104e22ac75f3cc2070da2bf5e2da6d2bef149ad/data"
_NEWS_TEST = (f"{_TEXYGEN}/testdata/test_emnlp.txt", "03c646d08f766f4140443db4419b1f0ee292bc0db514208873e9f2e166b95bd2")
_FILES = {
    "coco/image_coco.txt": (
        f"{_TEXYGEN}/image_coco.txt",
        "2c0fd1f0f43aac6a9dc3926a535516ccf395de535e15ac1fd17cd569420736f5",
    ),
    "coco/test_coco.txt": (
        f"{_TEXYGEN}/testdata/test_coco.txt",
        "72e25c9fb4d2cd43182ac602c92f6ffc377762147f9709572943b0b09174bcae",
    ),
    "coco120k/reference.zip": (
        f"{_GITHUB}/mtanti/coco-caption/6443991d2f471a83b2d1cd917e08b8a722b21702/codalab/reference/reference.zip",
        "37e30ce3167f682913e9e374cdb357f0a781b3a813c2c168fc786ead86f4b482",
    ),
    "news/emnlp_news.txt": (f"{_TEXYGEN}/emnlp_news.txt", None),
    "news/test_emnlp.txt": _NEWS_TEST,
    "news20k/emnlp_news_min.txt": (
        f"{_GITHUB}/eordanis/CIS-700_clone/5c27644503065520570718ef2e8b29f7dabd945a/data/emnlp_news_min.txt",
        "df66dcad03b08270d789188bd1ac6257d74333d63b84122ed84f49c5ffebd243",
    ),
    "news20k/valid.txt": (
        f"{_GITHUB}/pclucas14/GansFallingShort/e6be915b1aed7843d83f7d543bfb8de9f3d3461f"
        "/real_data_experiments/data/news/valid.txt",
        "e66a6fdd1f6cb15cb8f851051e5c49062270e0de1e69213289ce50b88a1d7281",
    ),
    "news20k/test_emnlp.txt": _NEWS_TEST,
}
FILES = {name: RemoteFile(name, url, sha256) for name, (url, sha256) in _FILES.items()}


def coco() -> Corpus:
    """Texygen's 10,000 training and 10,000 test captions. The last 500 training lines are for validation."""
    train = _lines("coco/image_coco.txt")
    return Corpus(train[:-500], train[-500:], _lines("coco/test_coco.txt"), "coco")


def coco120k() -> Corpus:
    """COCO captions in order of image id: 10,000 for testing, 10,000 for validation, 120,000 for training."""
    with zipfile.ZipFile(FILES["coco120k/reference.zip"].fetch()) as archive:
        images = json.loads(archive.read("answer.json"))
    by_id = {int(image): captions for image, (captions, *_) in images.items()}
    texts = [" ".join(caption.lower().split()) for image in sorted(by_id) for caption in by_id[image]]
    return Corpus(texts[20_000:140_000], texts[10_000:20_000], texts[:10_000], "coco120k")


def news() -> Corpus:
    """EMNLP2017 WMT News, as Texygen has it."""
    return _news("news", "emnlp_news.txt")


def news20k() -> Corpus:
    """About 20,000 sentences of the same news, with the same test set."""
    return _news("news20k", "emnlp_news_min.txt", "valid.txt")


def _news(name: str, *training_files: str) -> Corpus:
    """The training files less any test sentence. Their last 1,000 lines are for validation."""
    test = _lines(f"{name}/test_emnlp.txt")
    held_out = set(map(letters_and_digits, test))
    lines = [line for file in training_files for line in _lines(f"{name}/{file}")]
    train = [line for line in lines if letters_and_digits(line) not in held_out]
    return Corpus(train[:-1000], train[-1000:], test, name)


def _lines(name: str) -> list[str]:
    return read_lines(FILES[name].fetch())


NAMED: dict[str, Callable[[], Corpus]] = {load.__name__: load for load in (coco, coco120k, news, news20k)}
