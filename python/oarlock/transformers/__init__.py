"""Oarlock's language-model head for the models of Hugging Face Transformers."""

# ruff: noqa: E402
from oarlock import _versions

# First, since an old release could fail in the imports below with an obscure error.
_versions.require(__name__, "torch")
_versions.require(__name__, "transformers")

from oarlock.transformers._patch import is_patched, patch, unpatch
from oarlock.transformers._perplexity import perplexity

__all__ = ["is_patched", "patch", "perplexity", "unpatch"]
