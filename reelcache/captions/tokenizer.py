"""Lower-cased Penn Treebank tokens without punctuation, as pycocoevalcap gets them from Stanford's tokenizer."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from reelcache.captions import scripts

# The rules see a word's shape, in which every letter or combining mark beyond ASCII has become é.
_L = "[A-Za-zé]"
_A = "[A-Za-zé0-9]"
_WORD = rf"{_L}{_A}*+(?:[.!?]{_L}{_A}*+)*"
_CLITIC = "'(?i:[msd]|re|ve|ll)"
_PART = rf"(?:[dDoOlL]'(?={_A}{{2}}))?{_A}+"
_COMPOUND = rf"{_PART}(?:[-_‐‑]{_PART})*"
_SLASHED = r"[A-Za-z0-9]+(?:-[A-Za-z]+){,2}"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])"
_ABBREVIATIONS = """
    jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri
    ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn tenn va vt wis wyo
    inc co cos corp pty ltd plc rt bancorp dept bhd assn univ intl sys tel est ext sq jr sr bros ph.d ed.d blvd rd esq
    etc al seq mr mrs ms dr drs prof profs sen sens rep reps atty lt col gen messrs gov govs adm rev maj sgt cpl pvt
    capt st ste ave pres lieut hon brig cmdr comdr pfc spc supt det mt ft adj adv asst assoc ens insp mlle mme msgr sfc
    vs cf wm jos cie alex treas invt elec natl mfg mtg
"""
_CAPITALISED = "az ark del ill la mass miss ore pa tex wash"

# The longest match wins, counting the context that a rule looks at, and the earlier rule wins a tie.
# A rule's first group, if it has one, is the token, and the remainder is read again.
_RULES = [
    re.compile(rule)
    for rule in (
        r"(?i)(can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))(?:not|na|ta|me)",
        r"(?i)('t)(?:is|was)",
        r"</?[A-Za-z!?][\w:.-]*/?>",
        r"&#\d+;",
        rf"({_WORD}){_CLITIC}",
        r"(?i)([a-z]*[a-mo-z])n't",
        _WORD,
        rf"(?i)'n'?|[ldj]'|y'(?={_L})|(?:ol|somethin|dunkin)'|'em|'till?|'cause|'[2-9]0s|'\d\d$|o'o",
        rf"[A-HJ-XZn]'{_L}{{2,}}",
        rf"{_L}+[aeiouyAEIOUY]'[aeiouA-Z]{_L}*",
        r"(?i)c'mon|e'er|ev'ry|li'l|nat'l|nor'easter|s'mores|cont'd",
        r"https?://[^\"<>|()]+[^\"<>|.!?(){},-]",
        r"(?:www\.(?:[\w-]+\.)+[A-Za-z]{2,4}|(?:[a-z]{1,63}\.){1,9}(?:com|net|org|edu))(?:/[^\"<>|()]+[^\"<>|.!?(){},-])?",
        r"[A-Za-z0-9][^\"<>|()]{,64}@(?:[^\"<>|().]+\.)*[^\"<>|().]+",
        rf"@[A-Za-z_][A-Za-z_0-9]*|#{_WORD}",
        rf"(?i)({_CLITIC}|n't)(?:[^a-z]|$)",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        r"(?:\d{1,4}-)?\d{1,4}/\d{1,4}",
        r"-[LRlr][RSCrsc][Bb]-",
        rf"{_SLASHED}(?:/{_SLASHED}){{1,2}}",
        r"[A-Z]*\$|(?i:c\+\+|[cf]#)",
        rf"(?i)(?:{'|'.join(map(re.escape, _ABBREVIATIONS.split()))})\.",
        rf"(?=[A-Z])(?i:{'|'.join(_CAPITALISED.split())})\.",
        rf"{_INITIALS}*\.",
        r"(?i)((?:ca|figs?|prop|nos?|art|bldg|pp|op)\.)\d",
        rf"({_COMPOUND}\.)[,;:]",
        rf"[A-Za-z0-9][A-Za-z0-9.,]{{,100}}(?:-(?:{_INITIALS}+\.|[A-Za-z0-9]+))+",
        _COMPOUND,
        r"(?i)(?:anti|pro)-",
        r"[A-Z]+(?:[+&][A-Z]+)+",
        r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])(?:[^A-Za-z]|$)",
        r"[-^x=~<>']_[-^x=~<>']",
        r"-+|\.{3,}|[?!]+|\*+|@+|#+|_+|<<|>>|''|.",
    )
]
_DROPPED = re.compile(r"""['`"]+|[.?!,:;‐‑]|-{1,4}|\.{3,}""")
_ENTITIES = {"&amp;": "&", "&quot;": '"', "&apos;": "'", "&lt;": " < ", "&gt;": " > ", "&nbsp;": " ", "&mdash;": " "}
_ENTITY = re.compile("|".join(_ENTITIES), re.IGNORECASE)
_BEFORE = str.maketrans(
    {"’": "'", "‘": "`", "\xad": "", "£": " # ", "€": " $ ", "¤": " $ ", "¢": " cents "}
    | {"¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 ", "⅓": " 1/3 ", "⅔": " 2/3 "}
    | dict.fromkeys("“”«»‹›‛…–—―\ufe0e\ufe0f", " ")
)
_BRACKETS = str.maketrans({"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"})
_TURKISH = re.compile("[ıİğĞŞ]")
_SMILEY_BRACKETS = str.maketrans({"(": "-lrb-", ")": "-rrb-"})

# Only these periods depend on the next word: "plan B. The" ends a sentence, and "no. 5" does not.
_SENTENCE_START = "A|About|After|An|As|At|But|He|Her|Here|If|In|It|Many|More|Now|One|Other|She|Some|That|The|Their|Then"
_INITIAL_AT_END = re.compile(rf"(?<![\w.'-])([A-Za-z])\.(?=\s+(?:{_SENTENCE_START}|There|These|They|This|We|You)\s)")
_NUMBERED = re.compile(r"(?i)(?<![\w.'-])(ca|figs?|prop|nos?|art|bldg|pp|op)\.\s(?=\d)")


def tokenize(text: str) -> list[str]:
    """Split a caption as pycocoevalcap does: ``"A dog doesn't bark."`` gives ``a dog does n't bark``.

    No token holds white space. Letters and combining marks of every script are kept. A caption in a script without
    spaces is split into characters.
    """
    if scripts.is_unspaced(text):
        text = scripts.spaced(text)
    if "." in text:
        # Stanford's tokenizer looks ahead into the next caption. This caption's own start stands in for it.
        ahead = _INITIAL_AT_END.sub(r"\1 ", f"{text} {text[:8]} ")
        text = _NUMBERED.sub(r"\1.", ahead[: len(text)])
    return list(chain.from_iterable(map(_split_word, text.split())))


def join_tokens(tokens: Sequence[str]) -> str:
    """A caption to show: spaces between its words, and none around the characters that ``tokenize`` split."""
    return scripts.joined(tokens)


@lru_cache(maxsize=1 << 17)
def _split_word(word: str) -> tuple[str, ...]:
    if word.isascii() and word.isalpha() and not _RULES[0].fullmatch(word):
        return (word.lower(),)
    word = _ENTITY.sub(lambda match: _ENTITIES.get(match[0].lower(), " "), word).translate(_BEFORE)
    shape = ""
    for character in word:
        shape += _shape(character, after_letter=shape.endswith("é"))
    tokens = []
    for piece in re.finditer(r"\S+", shape):
        position, end = piece.span()
        while position < end:
            matches = (rule.match(shape, position, end) for rule in _RULES)
            best = max(filter(None, matches), key=re.Match.end)
            token = word[position : best.end(best.lastindex or 0)]
            position += len(token)
            if not _DROPPED.fullmatch(token):
                tokens.append(_lower(token).translate(_BRACKETS if len(token) == 1 else _SMILEY_BRACKETS))
    return tuple(tokens)


def _lower(token: str) -> str:
    """Turkish pairs İ with i and I with ı, where Unicode's default would make two words of İki and iki."""
    if _TURKISH.search(token):
        token = token.replace("I\u0307", "İ").replace("I", "ı")
    return token.lower().replace("i\u0307", "i")


def _shape(character: str, *, after_letter: bool) -> str:
    """What the rules see in place of a character: a space for those that are dropped, such as emoji."""
    category = unicodedata.category(character)
    # Joiners are part of a word's spelling in Persian and in Indic scripts.
    if category[0] in "LM" or (after_letter and character in "\u200c\u200d"):
        return character if character.isascii() else "é"
    if category == "Nd":
        return "0" if not character.isascii() else character
    return " " if category[0] in "CZ" or character > "\uffff" else character
