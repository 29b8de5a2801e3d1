"""See what fills an LLM agent's context window, keep every request inside it, and know what it costs."""
