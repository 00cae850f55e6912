import csv
import gzip
import io
import json
import random

import pytest

from textenv.data import Example, load_corpus, load_levels, load_pairs, load_styles, read_aligned, read_lines
from textenv.data.corpus import letters_and_digits
from textenv.errors import InputError

ROWS = [('"Stop," said Zoë; he did not.', 3.5), ("A café, a cat.", 3.0)]
EXPECTED = [Example(text, level=level) for text, level in ROWS]
CLEAN = 'text,level\n"""Stop,"" said Zoë; he did not.",3.5\n"A café, a cat.",3\n'
SAVED = {
    "clean.csv": CLEAN.encode(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "zipped.CSV.gz": gzip.compress(CLEAN.encode()),
    "titled.csv": f"My levels, 2020\n\n{CLEAN}\n,\n".encode(),
    "shouted.csv": CLEAN.replace("text,level", " Sentence , CEFR").replace(",3\n", ", b1 ").encode(),
    "european.csv": 'id;Level;Text\n1;3,5;"""Stop,"" said Zoë; he did not."\n2;B1;A café, a cat.\n'.encode(),
    "unquoted.tsv": 'text\tlevel\n"Stop," said Zoë; he did not.\t3.5\nA café, a cat.\t3\n'.encode(),
    "quoted.tsv": 'text\tlevel\n"""Stop,"" said Zoë;\nhe did not."\t3.5\n"A café, a cat."\t3\n'.encode(),
    "padded.csv": CLEAN.replace('.",', '." , ').replace("\n", " \n").encode(),
    "padded.tsv": 'level\ttext\n3.5\t"""Stop,"" said Zoë; he did not." \n3\t "A café, a cat."\n'.encode(),
    "lines.jsonl": "\n\n".join(
        json.dumps({"Text": f"\x1b[32m{text}\0", "level": level}) for text, level in ROWS
    ).encode(),
    "list.json": json.dumps([{"text": text, "level": level} for text, level in ROWS], indent=1).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_rows(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert load_levels(tmp_path / name).train == EXPECTED
    assert load_corpus(tmp_path / name).train == [text for text, _ in ROWS]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, seed):
    rng, file = random.Random(seed), io.StringIO()
    texts = ["x" + "".join(rng.choices("ab\"',;| é", k=6)) + rng.choice('y"') for _ in range(8)]
    writer = csv.writer(file, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    writer.writerows([("level", "text"), *enumerate(texts)])
    (tmp_path / "a.csv").write_text(file.getvalue(), "utf-8")
    assert read_lines(tmp_path / "a.csv") == [" ".join(text.split()) for text in texts]


def test_columns_are_picked_by_name(tmp_path):
    (tmp_path / "a.csv").write_text("text,Body Text,stars\nno,yes,4\n")
    corpus = load_levels(f"{tmp_path}/a.csv#text=body_text,level=stars")
    assert corpus.train == load_levels(corpus.source).train == [Example("yes", level=4)]
    assert read_lines(f"{tmp_path}/a.csv#stars") == ["4"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body,level\na,1\n", "no text column among 'body, level'.*a.csv#text=HEADING"),
        ("a.csv", "text,level\na,1\n\nb,hard\n", "a.csv, line 4: 'hard' is not a level"),
        ("a.csv", "text,level\na,nan\n", "line 2: 'nan' is not a level"),
        ("a.csv", "text;level\na;1,200\n", "line 2: .*thousands or decimals"),
        ("a.csv", "text,level\na,\n", "line 2: the level is missing"),
        ("a.csv", "text,level\na, b,1\n", "line 2, has 3 cells under 2 headings"),
        ("a.csv", 'text,level\na,1\n"b,1\nc,2\n', "line 3, cannot be read"),
        ("a.csv", "text,Text,level\na,b,1\n", "two columns headed 'text'"),
        ("a.csv", "text,level\n", "no rows"),
        ("a.csv.gz", "text,level\n", "Cannot read"),
        ("a.jsonl", '{"text": "a", "level": 1}\n{"text": \n', "line 2, is not a JSON object"),
        ("a.jsonl", '{"text": ["a", "b"], "level": 1}', "line 1, has a list"),
        ("a.txt", "a\n", "is not a table"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load_levels(tmp_path / name)


def test_aligned_files_stay_aligned(tmp_path):
    for name, content in {"a": "one\n\nth\x1cr\x0cee\n\n", "b": "1\n2\n3", "c": "1\n2\n"}.items():
        (tmp_path / name).write_text(content)
    assert read_aligned([tmp_path / "a", tmp_path / "b"]) == [["one", "", "th r ee"], ["1", "2", "3"]]
    with pytest.raises(InputError, match=r"c has 2 lines and .*a has 3"):
        read_aligned([tmp_path / "a", tmp_path / "c"])


def test_styles_come_from_files_a_folder_a_table_or_lists(tmp_path):
    (folder := tmp_path / "piles").mkdir()
    (folder / "Formal.txt").write_text("Good day.\nFarewell.\n")
    (folder / "casual.txt").write_text("hi\n")
    (tmp_path / "a.csv").write_text("label,text\nFormal,Good day.\nformal,Farewell.\ncasual,hi\n")
    expected = [
        Example("Good day.", style="Formal"),
        Example("Farewell.", style="Formal"),
        Example("hi", style="casual"),
    ]
    listed = {"Formal": folder / "Formal.txt", "casual": ["hi"]}
    for data in (
        folder,
        f"{folder}/Formal.txt,{folder}/casual.txt",
        tmp_path / "a.csv",
        listed,
        load_styles(folder).source,
    ):
        assert load_styles(data).train == expected
    with pytest.raises(InputError, match="1 style"):
        load_styles([("hi", "casual")])


def test_pairs_have_levels_in_every_row_or_in_none():
    assert load_pairs([("long", "short")]).train == [Example("short", "long")]
    with pytest.raises(InputError, match="Item 1 of `data`: the level is missing"):
        load_pairs([("long", "short", "A2"), ("longer", "shorter")])


def sentences(examples):
    return {letters_and_digits(text) for example in examples for text in (example.text, example.source) if text}


def test_pairs_that_share_a_sentence_share_a_split():
    corpus = load_pairs([(f"s{n} {step}", f"s{n} {step + 1}") for n in range(200) for step in range(3)]).with_held_out()
    assert corpus.test
    assert sentences(corpus.train).isdisjoint(sentences(corpus.test + corpus.validation))


def test_the_named_sets_have_their_sizes_and_no_leak(public_data):
    levels, asset, onestop, yelp = (
        load_levels("cefr-sp"),
        load_pairs("asset"),
        load_pairs("onestop"),
        load_styles("yelp"),
    )
    assert [len(corpus.test) for corpus in (levels, asset, yelp)] == [762, 3590, 4000]
    assert sentences(onestop.train).isdisjoint(sentences(onestop.test))
    assert sentences(yelp.train).isdisjoint(letters_and_digits(pair.source) for pair in yelp.test)
    assert sum(len(pair.text) for pair in onestop.train) < 0.95 * sum(len(pair.source) for pair in onestop.train)


def test_the_rows_of_a_table_keep_their_places(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n\n{"text": "b"}\n')
    (tmp_path / "a.tsv").write_text('text\n"a\n\nb"\n')
    assert read_lines(tmp_path / "a.jsonl", keep_blank=True) == ["a", "", "b"]
    assert read_lines(tmp_path / "a.tsv", keep_blank=True) == ['"a', "", 'b"']
