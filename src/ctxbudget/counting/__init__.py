"""Text to tokens. Text that looks like a special token is ordinary text, and nothing is downloaded."""

from ctxbudget.counting.registry import (
    DEFAULT_TOKENIZER,
    Counter,
    count,
    counter,
    is_tokenizer_file,
    register_tokenizer,
)

__all__ = ["DEFAULT_TOKENIZER", "Counter", "count", "counter", "is_tokenizer_file", "register_tokenizer"]
