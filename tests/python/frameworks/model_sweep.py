"""Compares a tiny instance of every model class in Transformers, patched, with the stock one.

    python tests/python/frameworks/model_sweep.py [PATTERN] [--seconds N] [--gigabytes N] [--gpu]

It prints a line for each class whose name matches, then the totals, and exits 1 on any fault.
That takes hours in the simulator, and minutes on a GPU with several patterns at once.
"""

import argparse
import gc
import multiprocessing
import resource
import signal
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import huggingface_hub
import tiny_models
import torch
import transformers
from tiny_models import LENGTH, CannotRun, tensors_in
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput, Seq2SeqModelOutput

import warpwright as ww
import warpwright.transformers

TOLERANCE = 0.02  # of the norm of each output
SEEDS = 3
FAULTS = ("differs", "raises", "silent", "crashes")


class Outcome(NamedTuple):
    """`verdict` is one of FAULTS, "not run", "timed out", or else says what became of the model's
    attention: "taken over", "partly taken over" or "left alone"."""

    verdict: str
    remark: str = ""
    error: float = 0.0
    uses: tuple[str, ...] = ()  # that were compared
    blind_uses: tuple[str, ...] = ()  # in which a wrong mask would have passed
    seed: int = 0


def compare(name, device="cpu"):
    """Rounding can tip a choice, such as an expert's. That passes with another seed, as a wrong
    mask does not."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), _quick_convolutions():
        for seed in range(SEEDS):
            try:
                model, inputs = tiny_models.build(name, seed)
                inputs = tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
                with _on(device):
                    outcome = _compare(model.to(device), inputs)._replace(seed=seed)
            except CannotRun as error:
                return outcome if seed else Outcome("not run", str(error))
            if outcome.verdict != "differs":
                break
    return outcome


@contextmanager
def _on(device):
    """torch's fused attention on a GPU leaves any value in a row that sees no key."""
    with ExitStack() as stack:
        if device != "cpu":
            stack.enter_context(torch.device(device))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


def _compare(stock, inputs):
    uses = _uses_that_run(stock, inputs)
    try:
        with warnings.catch_warnings(record=True, action="always") as told, _ops_called() as called:
            patched = ww.transformers.patch(deepcopy(stock))
            with _TorchAttention(patched) as left:
                errors = [_error(_outputs(use, patched), wanted) for use, wanted in uses.values()]
            for i, (use, _) in enumerate(uses.values()):
                if errors[i] > TOLERANCE:
                    errors[i] = _error_with_the_same_choices(use, stock, patched)
    except Exception as error:
        return Outcome("raises", f"{type(error).__name__}: {error}"[:200])

    said = " ".join(
        " ".join(str(w.message).split()) for w in told if "Warpwright" in str(w.message)
    )
    is_taken = bool(called & {"attention", "decode_attention"})
    blind = ()
    if is_taken:
        with _wrong_masks():
            shown = {name: _error(_outputs(use, stock), x) for name, (use, x) in uses.items()}
        blind = tuple(name for name, error in shown.items() if error <= TOLERANCE)
    unsaid = sorted(name for name in left.classes if name not in said)
    if max(errors) > TOLERANCE:
        verdict, said = "differs", f"in {list(uses)[errors.index(max(errors))]}"
    elif unsaid or not (is_taken or said):
        verdict, said = "silent", f"about {', '.join(unsaid) or 'taking over no attention'}"
    else:
        verdict = "left alone" if not is_taken else "partly " * bool(left.classes) + "taken over"
    return Outcome(verdict, said, max(errors), tuple(uses), blind)


@contextmanager
def _ops_called():
    kind, called = type(ww.ops.matmul), set()
    call = kind.__call__

    def noted(op, *args, **options):
        called.add(op.name)
        return call(op, *args, **options)

    with mock.patch.object(kind, "__call__", noted):
        yield called


def _error_with_the_same_choices(use, stock, patched):
    """A detector's scores nearly tie at random weights, so rounding reorders its top k."""
    choices, topk = [], torch.topk

    def noted(*args, **options):
        choices.append(topk(*args, **options))
        return choices[-1]

    with mock.patch("torch.topk", noted):
        wanted = _outputs(use, stock)
    with mock.patch("torch.topk", side_effect=choices):
        return _error(_outputs(use, patched), wanted)


def _uses_that_run(stock, inputs):
    """Each is a function of a model, and comes with what the stock one gives."""
    alone = {name: x[:1] for name, x in inputs.items()}
    padded = inputs | {"attention_mask": _padding(inputs)}
    uses = {"alone": lambda model: model(**alone)}
    if padded["attention_mask"] is not None:
        uses["padded"] = lambda model: model(**padded)
    if "input_ids" in inputs or "decoder_input_ids" in inputs:
        uses["step"] = partial(_cached_step, stock, alone)
        uses["padded step"] = partial(_cached_step, stock, padded)
    if hasattr(stock, "get_image_features") and "pixel_values" not in inputs:
        uses["image"] = lambda model: model.get_image_features(*tiny_models.image_arguments(model))
    uses["batch"] = lambda model: model(**inputs)

    found = {}
    for name, use in uses.items():
        if name == "batch" and "alone" in found and "padded" in found:
            continue
        with suppress(Exception):
            outputs = _outputs(use, stock)
            if outputs and not any(x.isnan().any() for x in outputs):
                found[name] = use, outputs
    if not found:
        raise CannotRun("it does not run twice")
    return found


def _padding(inputs):
    """On the left of one sequence, and on the right of the other."""
    name = next((x for x in ("input_ids", "input_values", "input_features") if x in inputs), None)
    if name is None:
        return None
    mask = torch.ones(inputs[name].shape[: None if name == "input_ids" else 2]).long()
    third = mask.shape[-1] // 3
    mask[0, ..., :third] = mask[1, ..., -third:] = 0
    return mask


def _cached_step(stock, inputs, model):
    """The stock model fills the cache, which spares the simulator."""
    before = stock(**inputs, use_cache=True)
    assert before.past_key_values.get_seq_length() >= min(LENGTH, 4)
    if "decoder_input_ids" in inputs:
        step = inputs | {"decoder_input_ids": inputs["decoder_input_ids"][:, :1]}
        if type(before) in (Seq2SeqModelOutput, Seq2SeqLMOutput):
            step["encoder_outputs"] = BaseModelOutput(before.encoder_last_hidden_state)
    else:
        step = {"input_ids": inputs["input_ids"][:, :1]}
        if (mask := inputs.get("attention_mask")) is not None:
            step["attention_mask"] = torch.nn.functional.pad(mask, (0, 1), value=1)
    return model(**step, past_key_values=before.past_key_values, use_cache=True)


def _outputs(use, model):
    torch.manual_seed(0)  # some models draw noise
    return tensors_in(use(model))


def _error(found, wanted):
    if [x.shape for x in found] != [x.shape for x in wanted]:
        return torch.inf
    errors = [0.0]
    for ours, stock in zip(found, wanted, strict=True):
        is_marker = (stock.abs() > 6e4) & (ours == stock)  # such as a forbidden token's logit
        ours, stock = ours[~is_marker].double(), stock[~is_marker].double()
        # A lone logit or loss may be near zero by chance.
        size = stock.norm().clamp(min=1.0 if stock.numel() <= 16 else 1e-9)
        errors.append(((ours - stock).norm() / size).nan_to_num(torch.inf).item())
    return max(errors)


def _quick_convolutions():
    """On most CPUs, torch's take minutes in float16."""

    def widened(function, *args, **options):
        wide = (x.float() if torch.is_tensor(x) else x for x in args)
        options = {name: x.float() if torch.is_tensor(x) else x for name, x in options.items()}
        return function(*wide, **options).to(args[0].dtype if args else torch.float16)

    names = "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"
    module = torch.nn.functional
    return mock.patch.multiple(module, **{x: partial(widened, getattr(module, x)) for x in names})


def _wrong_masks():
    """Has stock attention drop its mask or, if it has none, change its mind about causality."""
    right = torch.nn.functional.scaled_dot_product_attention

    def wrong(*tensors, attn_mask=None, is_causal=False, **options):
        return right(*tensors[:3], is_causal=attn_mask is None and not is_causal, **options)

    return mock.patch("torch.nn.functional.scaled_dot_product_attention", wrong)


class _TorchAttention(torch.overrides.TorchFunctionMode):
    """Finds the classes of the layers in which torch computes attention: by a function for that,
    or by a softmax over heads, queries and keys that is followed by a product. A layer that gives
    no floats only chooses keys."""

    def __init__(self, model):
        super().__init__()
        self.classes, self._model, self._running = set(), model, []

    def __enter__(self):
        self._hooks = ExitStack()
        for module in list(self._model.modules())[1:]:  # the model's own softmaxes are its results
            self._hooks.enter_context(module.register_forward_pre_hook(self._begin))
            self._hooks.enter_context(module.register_forward_hook(self._end))
        return super().__enter__()

    def __exit__(self, *error):
        self._hooks.close()
        return super().__exit__(*error)

    def _begin(self, module, _):
        self._running.append(SimpleNamespace(softmax_rank=0, attends=False))

    def _end(self, module, _, output):
        if self._running.pop().attends and tensors_in(output):
            self.classes.add(type(module).__name__)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if self._running:
            layer = self._running[-1]
            rank = layer.softmax_rank
            if name == "softmax" and args:
                layer.softmax_rank = args[0].ndim
            elif "attention" in name or rank >= {"bmm": 3, "matmul": 3, "einsum": 4}.get(name, 99):
                layer.attends = True
        return function(*args, **kwargs or {})


def _serve(pipe, seconds, gigabytes, device):
    if device == "cpu":  # CUDA maps far more than it uses
        resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30,) * 2)
    while True:
        name = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)  # of CPU time, so a busy machine is no matter
        outcome = compare(name, device)
        if device != "cpu":
            torch.cuda.synchronize()  # after a failed assertion there, this process is of no use
        pipe.send(outcome)
        gc.collect()


def sweep(names, seconds, gigabytes, device="cpu"):
    """One process at a time does the work, and is replaced if it hangs or dies."""
    context, worker = multiprocessing.get_context("fork"), None
    for name in names:
        if worker is None:
            pipe, far_end = context.Pipe()
            worker = context.Process(
                target=_serve, args=(far_end, seconds, gigabytes, device), daemon=True
            )
            worker.start()
            far_end.close()
        pipe.send(name)
        try:
            outcome = pipe.recv() if pipe.poll(60 * seconds) else Outcome("timed out")
        except EOFError:
            worker.join()
            outcome = Outcome("timed out" if worker.exitcode == -signal.SIGPROF else "crashes")
        if outcome.verdict in ("timed out", "crashes"):
            worker.kill()
            worker.join()
            worker = None
        yield name, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression")
    parser.add_argument("--seconds", type=int, default=40, help="of CPU time, for each class")
    parser.add_argument("--gigabytes", type=int, default=6, help="for each class")
    parser.add_argument("--gpu", dest="device", action="store_const", const="cuda", default="cpu")
    options = parser.parse_args()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # a few default configurations fetch others
    names = tiny_models.model_names(options.pattern)
    gc.freeze()

    verdicts, others = Counter(), Counter()
    for name, outcome in sweep(names, options.seconds, options.gigabytes, options.device):
        verdict, remark, error, uses, blind_uses, seed = outcome
        fields = name, verdict, f"{error:.4f}", seed, ",".join(uses), ",".join(blind_uses), remark
        print(*fields, sep="\t", flush=True)
        verdicts[verdict] += 1
        others.update(f"compared in the use '{use}'" for use in uses)
        others["passed only with another seed"] += seed > 0 and verdict not in FAULTS
        others["would pass with a wrong mask in some uses"] += 0 < len(blind_uses) < len(uses)
        others["would pass with a wrong mask in every use"] += 0 < len(blind_uses) == len(uses)
    print(f"\n{len(names)} classes in Transformers {transformers.__version__}")
    for what, count in [*verdicts.most_common(), *others.items()]:
        print(f"{count:6} {what}")
    return int(any(verdicts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
