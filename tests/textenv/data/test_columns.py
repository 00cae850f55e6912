"""Which cells of a table, and which files of a folder, are read."""

import gzip
import json
import logging
import zipfile

import pandas as pd
import pytest

from textenv import data
from textenv.data import Example, files, load_corpus, load_levels, load_pairs, load_styles, read_lines
from textenv.errors import InputError

TEXTS = ["The soup was great.", 'Zoë said "no", twice.']
FRAME = pd.DataFrame({"id": [7, 8], "Sentence": TEXTS, "CEFR": [1, 3]})
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return name

    return write


@pytest.mark.parametrize(
    ("load", "content", "choices"),
    [
        (read_lines, "source,body\ntwitter,the soup was great", "'source' or 'body'"),
        (read_lines, "prompt,review\nRate it,Good", "'prompt' or 'review'"),
        (load_styles, "text,label,sentiment\na,spam,good", "'label' or 'sentiment'"),
        (load_pairs, "source,original,simple\nwiki,a b,a", "'source' or 'original'"),
        (load_pairs, "original,grade,simplified\na b,9,a", "'grade'"),
        (load_pairs, "original,simplified,grade,new grade\na b,a,9,4", "'grade' or 'new grade'"),
        (load_levels, "original,simplified,level\na b,a,4", "'original' or 'simplified'"),
    ],
)
def test_a_guess_is_refused_with_the_choices(write, load, content, choices):
    with pytest.raises(InputError, match=f"could be {choices}.*a.csv#"):
        load(write("a.csv", content))


def test_a_source_is_the_text_if_nothing_else_could_be(write):
    assert read_lines(write("a.csv", "id,source,simple,n\nx1,a b,a,3")) == ["a b"]


@pytest.mark.parametrize("levels", ["grade,simplified,simplified grade", "source_level,simplified,level"])
def test_a_pair_has_the_level_of_its_simple_sentence(write, levels):
    assert load_pairs(write("a.csv", f"original,{levels}\na b,9,a,4")).train == [Example("a", "a b", 4)]


@pytest.mark.parametrize("row", ["{}", "1,{}"])
def test_a_cell_of_data_is_not_taken_for_the_header(write, row):
    write("a.csv", "\n".join(row.format("review" if line == 13 else f"soup {line}") for line in range(1, 30)))
    with pytest.raises(InputError, match=r"no text column among .*soup 1'"):
        read_lines("a.csv")


def test_the_columns_and_an_old_encoding_are_logged(write, caplog):
    with caplog.at_level(logging.INFO, "textenv"):
        load_levels(write("a.csv", "Sentence,CEFR\nThe café is open – come in.,B1", "cp1252"))
    assert "read text from 'Sentence', level from 'CEFR'" in caplog.text
    assert "Windows-1252" in caplog.text


@pytest.mark.parametrize("other", ["sentence", "body"])
def test_json_objects_with_another_key_are_not_dropped(write, other):
    write("a.jsonl", "\n".join(json.dumps({"text" if line < 10 else other: "a"}) for line in range(600)))
    with pytest.raises(InputError, match="line 11 has no 'text'"):
        read_lines("a.jsonl")


def test_rows_without_text_are_counted(write):
    with pytest.warns(UserWarning, match=r"1 row\(s\) have no text .*line 3"):
        assert read_lines(write("a.csv", "id,text\n1,a\n2,\n3,b")) == ["a", "b"]
    with pytest.raises(InputError, match="most of them"):
        read_lines(write("a.csv", "text,sentence\na,\n,b\n,c"))


@pytest.mark.parametrize("name", ["a.txt#text", "a.txt"])
def test_a_text_file_can_be_a_table(write, name):
    write("a.txt", "id\ttext\n1\tone\n2\ttwo")
    assert read_lines(name) == ["one", "two"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_examples_and_rows(tmp_path, kind, zipped):
    def saved(frame):
        WRITERS[kind](frame, path := tmp_path / f"a.{kind}")
        (tmp_path / f"a.{kind}.gz").write_bytes(gzip.compress(path.read_bytes()))
        return f"a.{kind}" + ".gz" * zipped

    assert load_levels(saved(FRAME)).train == [Example(TEXTS[0], level=1), Example(TEXTS[1], level=3)]
    question, answer = '  def f():\n\treturn "a",  b\n', "4" if kind.endswith("sv") else 4
    name = saved(pd.DataFrame({"The Question": [question], "right_answer": [4]}))
    assert data.read_rows(name) == [{"The Question": question, "right_answer": answer}]
    assert data.read_rows(f"{name}#prompt=the question") == [{"prompt": question, "right_answer": answer}]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_rows_keep_lists_and_dicts(kind):
    rows = [{"prompt": [{"role": "user", "content": "Hi"}], "tests": [1, 2], "weight": 0.5}]
    WRITERS[kind](pd.DataFrame(rows), f"a.{kind}")
    assert data.read_rows(f"a.{kind}") == data.as_rows(pd.read_parquet("a.parquet") if kind == "parquet" else rows)
    assert data.read_rows(f"a.{kind}") == rows


@pytest.mark.parametrize(
    "content", ["My sums\n\nq,a\n1,label\n2,b", "q,a\r\r\n1,label\r\r\n2,b\r\r\n", "q;a;\n1;label;\n2;b;"]
)
def test_a_header_of_unknown_headings_is_found(write, content):
    assert data.read_rows(write("a.csv", content)) == [{"q": "1", "a": "label"}, {"q": "2", "a": "b"}]


def test_renaming_never_hides_a_column(write):
    with pytest.raises(InputError, match="two columns headed 'prompt'"):
        data.read_rows(write("a.csv", "prompt,question\na,b") + "#prompt=question")


def test_a_sheet_is_found_or_named():
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame({"About": ["Made in 2020"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="One", startrow=2)
    assert read_lines("a.xlsx") == TEXTS
    with pd.ExcelWriter("a.xlsx", mode="a") as book:
        FRAME[1:].to_excel(book, sheet_name="Two")
    with pytest.raises(InputError, match="Notes, One, Two"):
        read_lines("a.xlsx")
    assert read_lines("a.xlsx#sheet=two") == TEXTS[1:]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_damaged_file_is_refused(write, name):
    with pytest.raises(InputError, match="cannot be read as"):
        read_lines(write(name, "text\nnot what the name says"))


@pytest.mark.parametrize("name", ["a.txt.gz", "a.xlsx", "a.parquet"])
def test_a_file_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 10**6)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a\n" * 10**6))
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", b"a\n" * 10**6)
    pd.DataFrame({"text": ["a" * 1000] * 2000}).to_parquet("a.parquet")
    with pytest.raises(InputError, match="over 1 MB"):
        read_lines(name)


def test_data_may_be_a_frame_a_dataset_or_dicts():
    datasets = pytest.importorskip("datasets")
    for table in (FRAME, FRAME.to_dict("records"), datasets.Dataset.from_pandas(FRAME)):
        assert load_corpus(table).train == load_corpus({"train": table, "test": table}).test == TEXTS
        assert [example.level for example in load_levels(table).train] == [1, 3]
        assert data.as_rows(table) == FRAME.to_dict("records")
    assert load_corpus(FRAME["Sentence"]).train == TEXTS
    assert [e.style for e in load_styles(FRAME.rename(columns={"CEFR": "label"})).train] == ["1", "3"]
    assert data.as_rows(pd.DataFrame({"a": [1.5, None]})) == [{"a": 1.5}, {"a": None}]


def test_documentation_is_not_a_style(write, tmp_path):
    for name in ("formal.txt", "casual.txt", "README.md", "LICENSE", "formal.txt~"):
        write(name, "Good day.")
    assert [example.style for example in load_styles(tmp_path).train] == ["casual", "formal"]


def test_a_split_may_be_one_word_of_a_name(write, tmp_path):
    for name in ("corpus_en_train", "corpus_en_dev", "corpus_en_test", "test_results", "constraints"):
        write(f"{name}.csv", f"text\n{name}")
    corpus = load_corpus(tmp_path)
    assert corpus.train + corpus.validation + corpus.test == ["corpus_en_train", "corpus_en_dev", "corpus_en_test"]
    write("corpus_de_train.csv", "text\na")
    with pytest.raises(InputError, match="more than one train file"):
        load_corpus(tmp_path)


@pytest.mark.parametrize("text", ["prompt , answer \nHi,4\n", "```csv\nprompt,answer\nHi,4\n```\n"])
def test_spaces_around_headings_and_a_markdown_fence_change_no_row(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert data.read_rows("a.csv") == [{"prompt": "Hi", "answer": "4"}]
