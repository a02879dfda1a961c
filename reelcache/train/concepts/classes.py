"""Stage 1: the concept classes, which are groups of the captions' head nouns."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from reelcache.captions.entries import tidy
from reelcache.captions.tables import read_text
from reelcache.captions.tokenizer import tokenize
from reelcache.errors import ReelcacheError, import_extra

Classes = dict[str, list[str]]
"""Each class's name, and all the words that stand for it."""

SHIPPED_SYNONYMS = Path(__file__).with_name("synonyms.txt")
_SPACY_MODEL = "en_core_web_sm"
_IGNORED = "-"
_MAX_CLASSES = 1000
_HEADER = '# One concept on each line, as "name: the words that stand for it". Edit it and run the command again.\n'


def read_groups(path: Path) -> Classes:
    """Lines of ``name: word, word`` or of words alone, the first being the name. No word may be in two groups."""
    groups: Classes = {}
    owners: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        cells = [tidy(cell).strip(" \"'") for cell in re.split(r"[:,;\t]", line.partition("#")[0].strip().lower())]
        cells = [cell for cell in cells if cell]
        for cell in cells:
            if cell != _IGNORED and tokenize(cell) != [cell]:
                raise ReelcacheError(
                    f"{path}, line {number}: {cell!r} is not a single word. Separate words with commas."
                )
            if owners.setdefault(cell, cells[0]) != cells[0]:
                raise ReelcacheError(f"{path}, line {number}: {cell!r} belongs to {owners[cell]!r} already.")
        if cells:
            groups[cells[0]] = list(dict.fromkeys([*groups.get(cells[0], ()), *cells]))
    return groups


def read_classes(path: Path) -> Classes:
    classes = {name: words for name, words in read_groups(path).items() if name != _IGNORED}
    if not 0 < len(classes) <= _MAX_CLASSES:
        raise ReelcacheError(f"{path} lists {len(classes)} concepts; it must have from 1 to {_MAX_CLASSES}.")
    return classes


def format_classes(classes: Classes) -> str:
    return _HEADER + "".join(f"{name}: {', '.join(words)}\n" for name, words in classes.items())


def head_nouns(captions: Sequence[Sequence[str]]) -> Counter[tuple[str, str]]:
    """How often each (word, lemma) heads a noun phrase."""
    spacy = import_extra("spacy", extra="concepts")
    try:
        parser = spacy.load(_SPACY_MODEL, exclude=["ner"])
    except OSError as error:
        raise ReelcacheError(
            f"spaCy's English model is missing. Install it with: python -m spacy download {_SPACY_MODEL}\n"
            "Or list the concepts yourself and pass --classes FILE, which needs no spaCy."
        ) from error
    sentences, found = Counter(map(tuple, captions)), Counter[tuple[str, str]]()
    documents = (spacy.tokens.Doc(parser.vocab, words=list(words)) for words in sentences)
    for document, repeats in zip(parser.pipe(documents, batch_size=256), sentences.values(), strict=True):
        for chunk in document.noun_chunks:
            if chunk.root.pos_ in ("NOUN", "PROPN"):
                found[chunk.root.text, chunk.root.lemma_.lower()] += repeats
    return found


def top_classes(nouns: Mapping[tuple[str, str], int], synonyms: Classes, count: int) -> Classes:
    """The ``count`` most frequent groups of synonyms, each with the forms in which the captions have it."""
    group_of = {word: name for name, words in synonyms.items() for word in words}
    totals, forms = Counter[str](), defaultdict[str, list[str]](list)
    ranked = sorted(nouns.items(), key=lambda entry: (-entry[1], entry[0]))
    for (word, lemma), occurrences in ranked:
        # A word that the parser lemmatises in two ways stays with its more frequent reading.
        name = group_of.setdefault(word, group_of.setdefault(lemma, lemma))
        if name != _IGNORED and word.isalpha() and name.isalpha():
            totals[name] += occurrences
            forms[name].append(word)
    if not totals:
        raise ReelcacheError(
            "No English noun was found in the training captions. List the concepts with --classes FILE."
        )
    best = sorted(totals, key=lambda name: (-totals[name], name))[:count]
    return {name: list(dict.fromkeys([name, *forms[name]])) for name in best}
