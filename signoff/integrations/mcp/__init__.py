"""`signoff mcp`: a relay in front of an MCP server, which governs every `tools/call`.

It passes messages on and speaks no version of the protocol itself, so the two ends settle that.
"""
