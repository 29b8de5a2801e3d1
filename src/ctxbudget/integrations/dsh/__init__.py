"""The plug-in for DeepSeek Harness (DSH): a JavaScript shim, the Python process behind it, and their installer."""
