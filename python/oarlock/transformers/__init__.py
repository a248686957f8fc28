"""Oarlock's language-model head for the causal language models of Hugging Face Transformers."""

from oarlock.transformers._patch import patch, unpatch

__all__ = ["patch", "unpatch"]
