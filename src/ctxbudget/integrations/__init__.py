"""The ways into the engine that need no call of its own: a wrapped client, the proxy and DeepSeek Harness."""
