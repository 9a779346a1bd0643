"""A tiny instance of any model class in Transformers, and inputs that it accepts.

Sizes and inputs are guessed from their names, and a guess counts once the stock model has run it.
"""

import inspect
import re
from itertools import combinations
from typing import NamedTuple

import torch
import transformers
from torch import nn

LENGTH = 12
MOST_PARAMETERS = 40_000_000
VOCABULARY = 160  # of which the last 60 are for special tokens

# The first pattern that matches a setting's whole name gives its largest value.
LIMITS = {
    r"(\w+_)?vocab(_size(_\w+)?)?": VOCABULARY,
    r"(n|num|moe_num)_(?!shared)(\w+_)?experts": 4,
    r"num_experts_per_tok(en)?|top_k_experts|moe_(top_?)?k|num_selected_experts": 2,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers|attn_layer_offset": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"sliding_window(_size)?|attention_chunk_size|index_topk": 5,  # so that they hide something
    r"local_attention|attention_window|num_queries": 6,
    r"(\w+_)?(intermediate|ffn|ffn_hidden|ff|mlp|feed_?forward)_(size|dim)(_\w+)?|d_?ff": 64,
    r"dim_feedforward|d_inner|n_inner|num_latents|resolution|base_channels": 64,
    r"(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size|(index|linear)_\w*heads": 8,
}
DEPTH = r"(\w+_)?(n|num)_(\w+_)?(layers?|blocks)|\w+_layers|(\w+_)?depths?|layers"
KV_HEADS = r"(\w+_)?(num_key_value_heads|(n|num)_kv_heads)"
# These are set, not limited: two heads of 64 are the least that the ops take and can confuse.
WIDTHS = {
    r"((encoder|decoder|text|vision|audio|cross_attention)_)?(hidden_(size|dim)|embed_dim)": 128,
    r"d_model|n_embd|d_embed|dim|emb_dim|embedding_(size|dim)|word_embed_proj_dim|d_latents": 128,
    r"(output|out|pooler)_(hidden_size|dim)|projection_dim|hidden_size_global": 128,
    KV_HEADS: 1,
    r"(?!linear|mamba|index)(\w+_)?((n|num)_(\w+_)?heads?|attention_heads)": 2,
    r"(global_|attention_|swa_|v_|swa_v_|qk_)?head_dim|d_kv|d_head|kv_channels": 64,
    r"qk_(rope|nope)_head_dim|(q|kv|o)_lora_rank": 32,
    "mamba_n_heads": 4,
    "mamba_d_head": 64,
    "mamba_d_ssm": 256,
    "mamba_n_groups": 1,
}
# For settings that are None by default, with which some models cannot be built.
BLANKS = {
    "head_dim": 64,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 64,
    "attn_layer_indices": [1],
    "vocabulary_map": {"<image>": 150},
    "mask_token_id": 4,
    "image_token_index": 150,
}


class Recipe(NamedTuple):
    widths: dict[str, int]
    fills_blanks: bool = False
    keeps_depth: bool = False
    keeps_image_size: bool = False


RECIPES = [
    Recipe(WIDTHS),
    Recipe(WIDTHS | {KV_HEADS: 2}, fills_blanks=True),
    Recipe(WIDTHS | {KV_HEADS: 2}, keeps_depth=True, keeps_image_size=True),
    Recipe({}),
    Recipe({}, keeps_image_size=True),
]


class CannotRun(Exception):
    pass


def model_names(pattern=""):
    """Of every public class that is a model and has a `forward`, or that cannot be imported."""
    homes = transformers._class_to_module
    return sorted(
        name for name, home in homes.items() if re.search(pattern, name) and _is_model(name, home)
    )


def _is_model(name, home):
    if not re.match(r"models\..*\.modeling_", home) or ".auto." in home or not name[0].isupper():
        return False
    kind = getattr(transformers, name)
    if not isinstance(kind, type):
        return False
    if getattr(kind, "is_dummy", False):  # it needs a package that is not installed
        return "PreTrained" not in name
    return issubclass(kind, transformers.PreTrainedModel) and kind.forward is not nn.Module.forward


def build(name, seed=0):
    """A float16 model, and the keywords of a call with two sequences or images."""
    kind = getattr(transformers, name)
    errors = []
    for recipe in RECIPES:
        try:
            torch.manual_seed(seed)
            config = _config_class(kind)()
            _shrink(config, recipe)
            model = _instance(kind, config)
            return model, _accepted_inputs(model)
        except Exception as error:
            errors.append(f"{type(error).__name__}: {' '.join(str(error).split())[:120]}")
    raise CannotRun("; ".join(dict.fromkeys(errors)))


def _config_class(kind):
    """A part of a model often inherits the whole's `config_class`, but takes its own."""
    parameter = inspect.signature(kind.__init__).parameters.get("config")
    named = parameter and parameter.annotation
    is_config = isinstance(named, type) and transformers.PreTrainedConfig in named.__mro__[1:]
    return named if is_config else kind.config_class


def _shrink(config, recipe):
    settings = dict(vars(config))
    depth = getattr(config, "num_hidden_layers", None)
    is_cut = type(depth) is int and depth > 4 and not recipe.keeps_depth
    kept = _one_layer_of_each_kind(settings, depth)
    limits = LIMITS if recipe.keeps_depth else LIMITS | {DEPTH: 2}
    for name, value in settings.items():
        is_list = isinstance(value, list | tuple)
        if isinstance(value, transformers.PreTrainedConfig):
            _shrink(value, recipe)
        elif value is None and recipe.fills_blanks:
            value = BLANKS.get(name)
        elif re.search("token_(id|index)$", name) and (is_list or type(value) is int):
            value = [*map(_small_token, value)] if is_list else _small_token(value)
        elif is_list and is_cut and len(value) == depth:
            value = type(value)(value[i] for i in kept)
        elif is_list and name == "depths":
            value = type(value)(min(each, 2) for each in value)
        elif type(value) is not int:
            pass
        elif (size := _lookup(recipe.widths, name)) is not None:
            value = size
        elif (size := _lookup(limits, name)) is not None:
            value = min(value, size)
        elif name == "image_size" and not recipe.keeps_image_size:
            patch = settings.get("patch_size")
            value = min(value, max(4 * patch, 64 * (patch < 8)) if type(patch) is int else 64)
        vars(config)[name] = value
    if is_cut and len(kept) > 2:
        config.num_hidden_layers = len(kept)
    if "head_dim" in settings and settings["head_dim"] == settings.get("qk_rope_head_dim", 0):
        config.head_dim = config.qk_rope_head_dim
    if "kv_lora_rank" in settings and "num_key_value_heads" in settings:
        config.num_key_value_heads = config.num_attention_heads
    if settings.get("pad_token_id", 0) is None:
        config.pad_token_id = 0
    _fit_rotary_sections(config)


def _small_token(token):
    return token if token < 100 else 100 + token % 60


def _one_layer_of_each_kind(settings, depth):
    lists = [x for x in settings.values() if isinstance(x, list | tuple) and len(x) == depth]
    kinds = list(zip(*(x for x in lists if x and isinstance(x[0], str)), strict=True))
    return sorted({0, 1, *map(kinds.index, kinds)})


def _fit_rotary_sections(config):
    """Multimodal rotary embeddings divide half of a head among time, height and width."""
    rotary = getattr(config, "rope_parameters", None)
    if isinstance(rotary, dict) and "rope_type" in rotary:
        dim = vars(config).get("head_dim") or 64
        half = int(dim * rotary.get("partial_rotary_factor", 1)) // 2
        rotary["mrope_section"] = [half // 3, half // 3, half - half // 3 * 2]


def _lookup(table, name):
    return next((size for pattern, size in table.items() if re.fullmatch(pattern, name)), None)


def _instance(kind, config):
    with torch.device("meta"):
        count = sum(each.numel() for each in kind(config).parameters())
    if count > MOST_PARAMETERS:
        raise CannotRun(f"it has {count:,} parameters")
    model = kind(config).eval().requires_grad_(False)
    # With Transformers' own small weights, and its gates of zero, attention hardly shows.
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if not weight.is_floating_point():
                continue
            if isinstance(module, nn.Embedding):
                weight.normal_(std=0.3)
            elif weight.ndim > 1 and weight.numel():
                inputs = weight[0].numel() if "Conv" in type(module).__name__ else weight.shape[-1]
                weight.normal_(std=inputs**-0.5)
            elif weight.numel() and weight.abs().max() < 0.2:
                weight.normal_(std=0.2)
    return model.half()


def _accepted_inputs(model):
    """As many of the guessed inputs as the model runs on."""
    guesses = _guessed_inputs(model)
    errors = []
    for count in range(len(guesses), 0, -1):
        for names in combinations(guesses, count):
            for choice in range(max(len(guesses[name]) for name in names)):
                inputs = {name: guesses[name][choice % len(guesses[name])] for name in names}
                try:
                    outputs = tensors_in(model(**inputs))
                    if outputs and not any(each.isnan().any() for each in outputs):
                        return inputs
                    errors.append(CannotRun("it gives NaN, or no tensor"))
                except Exception as error:
                    errors.append(error)
    raise errors[0] if errors else CannotRun("its inputs are of no known kind")


def _guessed_inputs(model):
    def setting(*names, default):
        configs = [model.config, *(getattr(model.config, x) for x in model.config.sub_configs)]
        found = (getattr(config, name, None) for name in names for config in configs)
        return next((each for each in found if isinstance(each, int | list | tuple)), default)

    def random(*shapes):
        return [torch.randn(2, *shape).half() for shape in shapes]

    tokens = torch.randint(5, max(6, min(100, setting("vocab_size", default=100))), (2, LENGTH))
    end = setting("eos_token_id", default=5)
    tokens[:, -1] = end if isinstance(end, int) else end[0]
    side = setting("image_size", default=64)
    sides = (side, side) if isinstance(side, int) else tuple(side)[-2:]
    image = setting("num_channels", default=3), *sides
    frames = setting("num_frames", "frames_per_clip", default=2)
    bins = setting("num_mel_bins", "input_feat_per_channel", "feature_size", default=80)
    sound = 2 * setting("max_source_positions", default=32)
    features = setting("feature_projection_input_dim", default=bins)
    width = setting("hidden_size", "d_model", default=128)
    series = setting("context_length", default=64), setting("num_input_channels", default=1)
    makers = {
        "input_ids": lambda: [tokens, tokens[:, None].repeat(1, 2, 1)],  # or multiple choices
        "decoder_input_ids": lambda: [tokens.roll(1, 0)],
        "pixel_values": lambda: random(image, (frames, *image)),
        "pixel_values_videos": lambda: random((frames, *image)),
        "input_values": lambda: random(
            (4000,), (1, 4000), (setting("max_length", default=64), bins)
        ),
        "input_features": lambda: random((64, features), (bins, sound), (bins, 64)),
        "past_values": lambda: random(series, series[:1]),
        "qformer_input_ids": lambda: [tokens],
        "bbox": lambda: [tokens[..., None].expand(-1, -1, 4), *random((LENGTH, 4))],
    }
    parameters = inspect.signature(model.forward).parameters
    guesses = {name: make() for name, make in makers.items() if name in parameters}
    first = next(iter(parameters))
    if "grid_thw" in parameters:
        guesses = dict(zip((first, "grid_thw"), zip(_patches(model.config)), strict=True))
    elif not guesses:
        guesses[first] = [*random((LENGTH, width), image), tokens]
    return guesses


def image_arguments(model):
    """For `get_image_features`, by which a model that ran on text alone shows its other tower."""
    if "image_grid_thw" in inspect.signature(model.get_image_features).parameters:
        return _patches(model.config.vision_config)
    return _guessed_inputs(model)["pixel_values"][:1]


def _patches(config):
    """Two images of different sizes as one run of patches, and their grids."""
    frames = getattr(config, "temporal_patch_size", 1)
    patches = torch.randn(24, 3 * frames * config.patch_size**2).half()
    return patches, torch.tensor([[1, 4, 4], [1, 2, 4]])


def tensors_in(output):
    """Its floating-point tensors, but for those in a cache."""
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() else []
    if isinstance(output, dict):
        output = list(output.values())
    return [x for y in output for x in tensors_in(y)] if isinstance(output, list | tuple) else []
