"""A value for each sampling field that changes the output of a tiny model."""

NON_NEUTRAL = {
    "temperature": 0.01,
    "top_k": 2,
    "top_p": 0.05,
    "min_p": 0.99,
    "typical_p": 0.05,
    "seed": 77,
    "repetition_penalty": 50.0,
    "frequency_penalty": -2.0,
    "presence_penalty": -2.0,
    "penalty_window": 1,
    "mirostat": 2,
    "mirostat_tau": 0.1,
    "mirostat_eta": 9.0,
    "logit_bias": {70: 50.0},
    "text_bias": {"a": 50.0},
    "bad_words": [[70]],
    "min_tokens": 5,
    "watermark": True,
}
