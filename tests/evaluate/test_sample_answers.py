import json
from dataclasses import replace

import numpy as np
import pytest
from tokenizers import Tokenizer

from support import tokenizers
from weightsmith.evaluate.metrics.answers import decoder, ended_by_difference, greedy_match
from weightsmith.evaluate.reference.answers import Question, greedy_answer, greedy_answers, known_part
from weightsmith.records.beyond_next_token import GreedyMatch


@pytest.mark.parametrize("make", [tokenizers.llama3, tokenizers.qwen, tokenizers.phi3, tokenizers.gemma])
def test_ids_are_spelled_as_the_tokenizers_library_does(make, tmp_path):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(make()))
    theirs, ours = Tokenizer.from_file(str(path)), decoder(path)
    last = theirs.get_vocab_size() - 1
    for text in tokenizers.seeded_strings(200):
        ids = [*theirs.encode(text).ids, last, last + 1]
        assert ours(ids) == theirs.decode(ids)


def test_an_answer_ends_where_it_leaves_the_sources_unless_it_is_shown():
    generated = [1, 2, 3, 4, 5, 6]
    sources = {"same": generated, "parts": [1, 2, 9, 4, 5, 6], "stops": [1, 2], "shown": [9] * 6}
    questions = [Question(text, [0], 6, [], answer) for text, answer in sources.items()]

    def feed(ids, position):
        return np.eye(10)[generated[position]]

    whole = [greedy_answer(each, feed) for each in questions]
    cut = [greedy_answer(each, feed) for each in ended_by_difference(questions, [replace(questions[3], most_tokens=4)])]
    assert list(map(len, cut)) == [6, 3, 3, 4]
    assert greedy_match(questions, cut) == greedy_match(questions, whole) == GreedyMatch(4, 1, 2.5, 5)


@pytest.mark.parametrize("seed", range(40))
def test_reading_the_sources_answer_and_going_on_gives_the_generated_answer(seed):
    random, stop = np.random.default_rng(seed), 0
    source = random.permutation(12)
    artifact = np.where(random.random(12) < 0.2, random.integers(0, 12, 12), source)

    def answer_by(following, question):
        return greedy_answer(question, lambda ids, position: np.eye(12)[following[ids[-1]]])

    asked = [Question(str(first), [first], 6, [stop], []) for first in range(1, 12)]
    asked = [replace(each, source_answer=answer_by(source, each)) for each in asked]
    for question in ended_by_difference(asked, asked[::2]):
        answer, has_ended = known_part(question, artifact[question.ids + question.source_answer].tolist())
        if not has_ended:
            (answer,) = greedy_answers([question], lambda texts: np.eye(12)[[artifact[texts[0][-1]]]], [answer])
        assert answer == answer_by(artifact, question)
