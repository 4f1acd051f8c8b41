"""The server behind `runCode` in E2B's SDKs.

It checks no token, because sandpit does that before it passes a request on.
"""
