import json

import pytest
from tokenizers import Tokenizer

from support import tokenizers
from weightsmith.evaluate.metrics.answers import decoder


@pytest.mark.parametrize("make", [tokenizers.llama3, tokenizers.qwen, tokenizers.phi3, tokenizers.gemma])
def test_ids_are_spelled_as_the_tokenizers_library_does(make, tmp_path):
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(make()))
    theirs, ours = Tokenizer.from_file(str(path)), decoder(path)
    last = theirs.get_vocab_size() - 1
    for text in tokenizers.seeded_strings(200):
        ids = [*theirs.encode(text).ids, last, last + 1]
        assert ours(ids) == theirs.decode(ids)
