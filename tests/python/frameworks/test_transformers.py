"""Transformers models give the same answers on Warpwright's ops as on torch's."""

from copy import deepcopy

import pytest

import warpwright as ww

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def models(request):
    """A small model of Llama's architecture with a window, stock and patched."""
    torch.manual_seed(0)
    config = transformers.MistralConfig(
        vocab_size=50,
        hidden_size=128,
        intermediate_size=72,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        sliding_window=7,
        initializer_range=0.1,
    )
    stock = transformers.MistralForCausalLM(config).to(request.param, torch.float16).eval()
    return stock, ww.transformers.patch(deepcopy(stock))


def assert_agree(ours, stock):
    torch.testing.assert_close(ours, stock, rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("padding", "cache"), [(0, "dynamic"), (2, "dynamic"), (0, "static"), (2, "static")]
)
def test_the_logits_of_each_step_agree(models, padding, cache):
    tokens = torch.randint(3, 50, (2, 6), device=models[0].device)
    mask = torch.ones_like(tokens)
    mask[0, :padding] = 0
    stock, ours = (
        model.generate(
            tokens,
            attention_mask=mask,
            max_new_tokens=3,
            cache_implementation=cache,
            disable_compile=True,
            pad_token_id=0,
            return_dict_in_generate=True,
            output_logits=True,
        )
        for model in models
    )
    assert_agree(ours.logits, stock.logits)


@torch.no_grad()
def test_a_step_on_a_static_cache_compiles_to_one_graph(models):
    tokens = torch.randint(50, (2, 5), device=models[0].device)
    caches = [transformers.StaticCache(model.config, max_cache_len=6) for model in models]
    for model, cache in zip(models, caches, strict=True):
        model(tokens[:, :4], past_key_values=cache)
    backend = "inductor" if tokens.is_cuda else "eager"
    steps = models[0], torch.compile(models[1], backend=backend, fullgraph=True)
    stock, ours = (
        step(tokens[:, 4:], past_key_values=cache)
        for step, cache in zip(steps, caches, strict=True)
    )
    assert_agree(ours.logits, stock.logits)


@torch.no_grad()
def test_a_mask_may_be_a_bias(models):
    tokens, bias = torch.randint(50, (1, 5)), torch.randn(1, 1, 5, 5).half()
    stock, ours = (
        model(tokens.to(model.device), attention_mask=bias.to(model.device)) for model in models
    )
    assert_agree(ours.logits, stock.logits)


def test_what_cannot_be_done_is_refused(models):
    stock, patched = models
    tokens = torch.zeros(1, 3, dtype=torch.long, device=stock.device)
    with pytest.raises(ww.ArgumentError, match="must be float16 or bfloat16"):
        ww.transformers.patch(stock.float())
    with pytest.raises(ww.ArgumentError, match="attention has no gradient"):
        patched(tokens, labels=tokens).loss.backward()
    patched.model.layers[0].self_attn.attention_dropout = 0.1
    with pytest.raises(ww.ArgumentError, match="has no dropout"):
        patched.train()(tokens)


def test_distilgpt2_writes_the_same_words_through_the_simulator():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float16)
    prompt = tokenizer("The capital of France is", return_tensors="pt")

    def words():
        return tokenizer.decode(model.generate(**prompt, max_new_tokens=2, do_sample=False)[0])

    expected = words()
    ww.transformers.patch(model)
    with ww.record() as runs:
        assert words() == expected
    layers, kernels = model.config.n_layer, [run.kernel for run in runs]
    assert (kernels.count("attention"), kernels.count("decode")) == (layers, layers)
    assert len(kernels) == 2 * (5 * layers + 1)
