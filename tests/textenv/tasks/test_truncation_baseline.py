from textenv.tasks.evaluation.simplification import _beginnings


def test_it_cuts_at_words_and_at_the_characters_of_a_script_without_spaces():
    assert _beginnings("Well,  it rains.") == ["Well,  it rains.", "Well, it.", "Well."]
    assert _beginnings("我用 Python 写") == ["我用 Python 写", "我用 Python.", "我用.", "我."]
