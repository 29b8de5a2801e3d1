"""The ways into the engine that need no call of its own: a wrapped client, the proxy and DeepSeek Harness."""

RETENTION_DAYS = 30  # for which what was cut from an idle conversation is kept, by default
