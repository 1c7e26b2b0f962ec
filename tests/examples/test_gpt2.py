import pytest

import congeal as cg
from examples import gpt2

FULL_STOP = 13

# Prompt, stop token, and up to 12 tokens from `generate(do_sample=False)` of transformers 5.27.
EXPECTED = [
    (
        "The meaning of life is",
        gpt2.END_OF_TEXT,
        "284 307 7247 355 257 2187 11 290 284 307 7247 355",
    ),
    ("Hello", gpt2.END_OF_TEXT, "383 717 640 314 2497 257 649 983 11 314 373 1107"),
    ("A compiler turns source code into", FULL_STOP, "257 17050 13"),
    ("The capital of France is", FULL_STOP, "262 3139 286 262 4141 2066 13"),
    (
        "In 1969, the first people landed on the Moon, and the whole world watched as",
        gpt2.END_OF_TEXT,
        "484 547 925 284 6129 13 198 198 198 198 464 717",
    ),
]


def test_the_loaded_model_writes_what_transformers_does(pretrained, reload):
    model, tokenizer = pretrained(gpt2)
    loaded = reload(model, gpt2.INPUT_SPEC)
    for prompt, stop, tokens in EXPECTED:
        written = gpt2.generate(loaded, tokenizer.encode(prompt).ids, 12, stop)
        assert written == [int(token) for token in tokens.split()]


def test_one_program_decodes_like_rereading_everything(reload):
    model = gpt2.GPT2(vocabulary=40, context=16, width=16, heads=2, layers=2)
    model.wpe.weight.set_value(cg.randn([16, 16]))  # or it would repeat one token

    def without_cache(prompt, limit):
        tokens = list(prompt)
        for _ in range(limit):
            empty = [(cg.zeros(model.empty_shape),) * 2] * 2
            tokens.append(model.next_logits(cg.to_tensor(tokens), empty).argmax().item())
        return tokens[len(prompt) :]

    compiled = cg.jit.to_static(model.forward, input_spec=gpt2.INPUT_SPEC)
    for runner in (model, compiled, reload(model, gpt2.INPUT_SPEC)):
        for prompt in ([3], [5, 1, 30, 7]):
            expected = without_cache(prompt, 9)
            assert gpt2.generate(runner, prompt, 9, stop=-1) == expected
            until_stop = expected[: expected.index(expected[4]) + 1]
            assert gpt2.generate(runner, prompt, 9, stop=expected[4]) == until_stop
        assert gpt2.generate(runner, [3], 0) == []
        with pytest.raises(ValueError, match="within 16"):
            gpt2.generate(runner, [3], 16)
    assert len(compiled.program_cache) == 1
