"""Takes a training step with a patched model and a stock one, and compares them."""

import copy

import peft
import torch
from language_models import VOCABULARY
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from oarlock.transformers import patch


def batch():
    tokens = torch.randint(3, VOCABULARY, (3, 12), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(tokens)
    mask[1, 8:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask > 0, -100)}


def step(model, inputs):
    model.zero_grad()
    torch.manual_seed(2)
    output = model(**inputs)
    output.loss.backward()
    return output, {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_same_step(patched, stock, inputs=None, tolerance=2e-5):
    (output, got), (expected, wanted) = (step(m, inputs or batch()) for m in (patched, stock))
    assert output.logits is None
    assert_close(output.loss, expected.loss, rtol=tolerance, atol=0)
    assert got.keys() == wanted.keys()
    largest = {name: gradient.abs().max() for name, gradient in wanted.items()}
    # A key's bias has no true gradient, only rounding noise.
    floor = 1e-2 * max(largest.values())
    for name, gradient in wanted.items():
        assert (got[name] - gradient).abs_().max() <= tolerance * max(largest[name], floor), name


def pair(model):
    return patch(copy.deepcopy(model)), model


def is_patched(model):
    """Whether a step neither returns nor computes the logits."""
    with Shapes() as shapes:
        output = model(**batch())
    return output.logits is None and not shapes.has_logits(3, 12, VOCABULARY)


def lora(model, *targets, **settings):
    torch.manual_seed(3)
    config = peft.LoraConfig(target_modules=list(targets), init_lora_weights=False, **settings)
    return peft.get_peft_model(model, config)


class Shapes(TorchDispatchMode):
    """Notes the shape of everything that PyTorch computes."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if type(result) is torch.Tensor:  # a lazy tensor has a shape, but no memory
            self.seen.add(result.shape)
        return result

    def has_logits(self, rows, length, classes):
        return bool(self.seen & {(rows, length, classes), (rows * length, classes)})
