import random
from types import SimpleNamespace

from tokenizers import Tokenizer, models, pre_tokenizers, processors

from wakeful_api.contract.vectors import RerankRequest
from wakeful_runtime.processing.pooling.inputs import PoolingInputProcessor
from wakeful_runtime.processing.pooling.pipeline import PoolingPipeline

WORDS = ["[CLS]", "[SEP]", "sea", "lake", "river"]


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    return tokenizer


def test_a_pair_is_cut_as_the_tokenizer_would_cut_it():
    chance, cutter = random.Random(0), word_tokenizer()
    tokenizer = SimpleNamespace(backend_tokenizer=word_tokenizer())
    for _ in range(500):
        query, text = (" ".join(chance.choices(WORDS[2:], k=chance.randint(0, 14))) for _ in "ab")
        cutter.enable_truncation(most := chance.randint(5, 20))
        texts = PoolingInputProcessor(
            tokenizer, PoolingPipeline(), vocab_size=len(WORDS), max_length=most
        )
        (tokens,) = texts.encode_pairs(RerankRequest(query=query, documents=[text], truncate=True))
        expected = cutter.encode(query, text)
        assert (tokens.ids, tokens.token_type_ids) == (expected.ids, expected.type_ids)
