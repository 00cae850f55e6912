import pytest

from textenv.data import load_levels, load_pairs
from textenv.data.corpus import letters_and_digits
from textenv.data.facts import new_names, new_numbers
from textenv.data.sentences import split_sentences
from textenv.data.word_list import load_words
from textenv.errors import InputError


def test_the_cefr_sets_have_their_sizes_and_no_leak(public_data):
    full, rewrites, tsar = load_levels("cefr-sp-full"), load_pairs("cefr-rewrites"), load_pairs("tsar")
    sizes = [[len(split) for split in (each.train, each.validation, each.test)] for each in (full, rewrites, tsar)]
    assert sizes == [[7178, 1366, 1460], [7891, 415, 389], [0, 40, 200]]
    sources = {letters_and_digits(pair.source) for pair in rewrites.train}
    assert sources.isdisjoint(letters_and_digits(pair.source) for pair in load_pairs("asset").test)
    assert {pair.level for pair in tsar.test} == {2, 3}


def test_several_files_train_together_and_the_first_is_held_out(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/train.csv").write_text("source,simple,level\nlong one,one,1")
    (tmp_path / "a/test.csv").write_text("source,simple,level\nlong two,two,1")
    (tmp_path / "b.csv").write_text("x,y\nLong two!,leak\nlong three,three")
    parts = [tmp_path / "a", f"{tmp_path}/b.csv#source=x,simple=y"]
    corpus = load_pairs(",".join(map(str, parts)))
    assert [(pair.text, pair.level) for pair in corpus.train] == [("one", None), ("three", None)]
    assert [pair.text for pair in corpus.test] == ["two"]
    assert load_pairs(corpus.source) == load_pairs(parts) == corpus
    with pytest.raises(InputError, match="assett is not a file"):
        load_pairs(["grammar", "assett"])


def test_sentences_join_up_to_their_paragraph():
    sentences = [" Dr. Zoë paid $3.50 in the U.S. last year.  ", "“Was it cheap?” ", "It was"]
    assert split_sentences("".join(sentences)) == sentences
    assert split_sentences(" ") == []


def test_a_word_list_knows_inflections_and_frees_names(tmp_path):
    (tmp_path / "words.csv").write_text("word,level\nstop,A1\ncarry,A1\ngo,A1\nnot,A1\nit,A1\ndepart,B2")
    words = load_words(tmp_path / "words.csv")
    text = "Zed stopped, carries, went, departs; it's 1960s pelage, don’t."
    assert [word[0] for word in words.hard_words(text, 2)] == ["departs", "pelage"]
    assert [word[0] for word in words.hard_words(text, 4)] == ["pelage"]


def test_cefr_j_has_its_published_levels(public_data):
    words = load_words("cefr-j")
    assert [words.level(word) for word in ("children", "abandons", "timid", "flavour", "pelage")] == [1, 3, 5, 3, 7]


def test_new_numbers_and_names_are_found():
    source = "Anna paid 1,200 in 2013 at the river."
    assert new_numbers(source, "In 2013, she paid 200.") == {"200"}
    assert new_names(source, 'She met Anna. Then I said "Go" to Bob at the River.') == {"Bob"}
