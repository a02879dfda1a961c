import pytest
from caption_data import GOLDEN, needs_java, stanford_tokens
from hypothesis import given
from hypothesis import strategies as st

from reelcache.captions.tokenizer import join_tokens, tokenize
from reelcache.eval.detokenizer import detokenize

AWKWARD = """
o'clock ma'am y'all rock'n'roll 'em '90s 90's O'Neil 'tis won't DON'T he'd've gotta Gonna wanna-be cannot-do 'hi'
Mr. st. no. vs. etc. a.m. u.s u.s.a. oz. wash. Wash. 3-d 4x4 10-year-old 5'10" 3.5mm 1,000s .5 -5 12:30pm 2-1/2 3.5-inch
a--b a-b- a_b _a a/b/c/d a\\b a|b ** a&b AT&T a&amp;b &quot;x&quot; C++ #1 a,b a!b a..b dog.,cat dog,black-and-white w/o
www.example.com http://example.com/c?d=e me@example.org $5 US$5 £5 €5 5¢ ½ 5° x² … – ‘a’ «c» ¿qué? ♥ :( ;) :D ^_^ dog(s)
mother-in-law's u.s.-based anti- x-ray. </s> [UNK] -LRB- 中国 है। رَجُل، Straße ΟΔΟΣ
"""


@pytest.mark.parametrize("case", GOLDEN["tokenizer"], ids=lambda case: ascii(case["raw"][:20]))
def test_golden_cases(case):
    assert " ".join(tokenize(case["raw"])) == case["tokenized"]


@pytest.mark.parametrize(
    "text",
    [
        "[music] i don't know (laughs)",
        "the man's dog can't swim and they're gonna help",
        "he'd've paid $5 or 10%",
        "{a (b)}",
        "a dog runs",
    ],
)
def test_tokens_become_ordinary_text_again(text):
    assert detokenize(" ".join(tokenize(text))) == text


@given(st.lists(st.sampled_from(sorted({*tokenize(AWKWARD), *tokenize("( ) [ ] { } it's 5% ; : 8 n't")})), max_size=8))
def test_ordinary_text_is_scored_as_its_tokens_are(tokens):
    assert tokenize(detokenize(" ".join(tokens))) == tokenize(" ".join(tokens))


@needs_java
def test_matches_stanford_on_awkward_words():
    captions = [f"see {word} here" for word in AWKWARD.split()]
    captions += ["plan B. The end", "plan b. is no. 5 here", "no. more", "A letter C.", "A letter c. here"]
    assert [tokenize(caption) for caption in captions] == stanford_tokens(captions)


@pytest.mark.parametrize(
    "text",
    ["एक आदमी गिटार बजा रहा है", "ஒரு மனிதன்", "cafe\u0301 ở đây", "می\u200cخواهم", "한 남자"],
)
def test_other_scripts_survive(text):
    assert tokenize(text + ".") == text.split()


@pytest.mark.parametrize(
    ("text", "tokens", "shown"),
    [
        ("一个男人，在弹吉他。", "一 个 男 人 在 弹 吉 他", "一个男人在弹吉他"),
        ("一个 男人 穿T恤", "一 个 男 人 穿 t 恤", "一个男人穿t恤"),
        (
            "𠮷野家で2人が「New York」のケーキ",
            "𠮷 野 家 で 2 人 が new york の ケ ー キ",
            "𠮷野家で2人がnew yorkのケーキ",
        ),
        ("ผู้ชาย", "ผู้ ช า ย", "ผู้ชาย"),
        ("A sign says 中国 in red", "a sign says 中国 in red", "a sign says 中国 in red"),
        ("A sign says 中 in red", "a sign says 中 in red", "a sign says 中 in red"),
    ],
)
def test_scripts_without_spaces_are_split_and_joined_again(text, tokens, shown):
    assert tokenize(text) == tokenize(shown) == tokens.split()
    assert join_tokens(tokens.split()) == shown


def test_words_that_an_earlier_run_learnt_whole_keep_their_spaces():
    assert join_tokens(["一个", "男人", "在", "跑"]) == "一个 男人 在 跑"


def test_lower_case_keeps_a_turkish_word_one_word():
    assert tokenize("İki iki I\u0307ki İKİ Işık ışık IŞIK I In") == [*["iki"] * 4, *["ışık"] * 3, "i", "in"]


def test_line_breaks_are_spaces():
    assert tokenize("a\rb\nc\x0cd\u2028e\x85f\xa0g") == list("abcdefg")


@given(st.text() | st.text("a'.-&;n't1/ é\u200d\u0301"))
def test_any_text_gives_tokens_without_white_space(text):
    tokens = tokenize(text)
    assert " ".join(tokens).split() == tokens
