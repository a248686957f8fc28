"""What each of two ranks runs for test_patch_fsdp.py: a patched model beside a stock one."""

import copy
import functools
import json
import os
import sys
import traceback
import warnings

import torch
import torch.distributed as dist
import transformers
from language_models import VOCABULARY, tiny
from patched_steps import Shapes
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing import assert_close

from oarlock.transformers import patch, unpatch

# The groups that each layout makes, after one for each layer and before one for the root.
LAYOUTS = {
    "root": lambda model: [],
    "head": lambda model: [model.lm_head],
    "norm_and_head": lambda model: [[model.model.norm, model.lm_head]],
    "everything": lambda model: [model.model.embed_tokens, model.model, model.lm_head],
}


def shard(model, layers, groups, **options):
    for group in [*layers, *groups, model]:
        fully_shard(group, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)), **options)
    return model


def train(model, shape, classes, steps):
    """Returns each step's loss, the last gradients, and whether any logits were made."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    generator = torch.Generator().manual_seed(dist.get_rank())
    losses, shapes = [], Shapes()
    torch.manual_seed(0)  # for dropout
    for _ in range(steps):
        optimizer.zero_grad()
        tokens = torch.randint(classes, shape, generator=generator)
        with shapes:
            loss = model(tokens, labels=tokens, use_cache=False).loss
            loss.backward()
        optimizer.step()
        losses.append(loss.item())
    gradients = [parameter.grad.to_local() for parameter in model.parameters()]
    return losses, gradients, shapes.has_logits(*shape, classes)


def compare(patched, stock, shape, classes, tolerance, steps=2):
    losses, gradients, held = train(patched.train(), shape, classes, steps)
    expected_losses, expected_gradients, stock_held = train(stock.train(), shape, classes, steps)
    assert (held, stock_held) == (False, True)
    assert_close(losses, expected_losses, rtol=tolerance, atol=0)
    largest = max(gradient.abs().max() for gradient in expected_gradients)
    assert_close(gradients, expected_gradients, rtol=0, atol=10 * tolerance * largest)


def a_layout(name, patch_first, tolerance=1e-5, **options):
    def sharded(model):
        return shard(model, model.model.layers, LAYOUTS[name](model), **options)

    stock = tiny()
    model = copy.deepcopy(stock)
    model = sharded(patch(model)) if patch_first else patch(sharded(model))
    compare(model, sharded(stock), (3, 12), VOCABULARY, tolerance)
    tokens = torch.arange(12)[None]
    with torch.no_grad():
        got, expected = (each(tokens, labels=tokens) for each in (model, stock))
    assert_close(got[:2], expected[:2], rtol=10 * tolerance, atol=10 * tolerance)
    assert unpatch(model)(tokens, labels=tokens).logits is not None


def a_hook_that_needs_the_logits():
    stock = tiny()
    models = [patch(copy.deepcopy(stock)), stock]
    for model in models:
        shard(model, model.model.layers, [model.lm_head])
        model.lm_head.register_forward_hook(lambda _, __, logits: logits.clamp(max=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(*(train(model, (3, 12), VOCABULARY, 2) for model in models))
    assert sum("clamp" in str(warning.message) for warning in caught) == 1


def the_real_model(folder):
    models = [transformers.AutoModelForCausalLM.from_pretrained(folder) for _ in range(2)]
    for model in models:
        model.gradient_checkpointing_enable()
        body = model.transformer
        # The embedding shares the head's weight, so the two have to be in one group.
        shard(model, body.h, [[body.wte, body.ln_f, model.lm_head]])
    compare(patch(models[0]), models[1], (2, 24), 50257, 1e-4, steps=3)


CHECKS = {
    **{
        f"{name}, patched {'first' if first else 'last'}": functools.partial(a_layout, name, first)
        for name in LAYOUTS
        for first in (True, False)
    },
    "the root reshards": functools.partial(a_layout, "root", True, reshard_after_forward=True),
    "mixed precision": functools.partial(
        a_layout,
        "norm_and_head",
        False,
        tolerance=1e-2,
        mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32, output_dtype=torch.bfloat16),
    ),
    "a hook": a_hook_that_needs_the_logits,
}


def main(real_folder):
    from bench.harness import torchrun

    folder = torchrun.join(timeout=300)
    warnings.filterwarnings("error", "patch")
    real = {"real": functools.partial(the_real_model, real_folder)} if real_folder else {}
    outcomes = {}
    for name, check in (CHECKS | real).items():
        torch.manual_seed(0)
        outcomes[name] = ""
        try:
            check()
        except BaseException:
            outcomes[name] = traceback.format_exc()
            break  # the ranks may be out of step
    (folder / f"{dist.get_rank()}.json").write_text(json.dumps(outcomes))
    os._exit(0)  # after a failure, a clean end would wait for the other rank


if __name__ == "__main__":
    main("".join(sys.argv[1:]))
