"""The API's prompt cache: exact prefixes, which end at a marked block and never expire here."""

import marshal

LEAST_TOKENS = 1024
CHARACTERS_A_TOKEN = 4


class PromptCache:
    def __init__(self):
        self._prefixes = set()

    def use(self, body):
        """The two figures of a reply's `usage`. Another model, schema or effort shares nothing."""
        prefix, tokens, read, kept = (), 0, 0, 0
        for role, block in _blocks(body):
            prefix += (role, block.get("text"))
            tokens += len(block.get("text", "")) // CHARACTERS_A_TOKEN
            if "cache_control" in block and tokens >= LEAST_TOKENS:
                key = (body["model"], marshal.dumps(body.get("output_config"), 2), prefix)
                read, kept = tokens if key in self._prefixes else read, tokens
                self._prefixes.add(key)
        return {"cache_read_input_tokens": read, "cache_creation_input_tokens": kept - read}


def _blocks(body):
    for turn in ({"role": "system", "content": body.get("system", [])}, *body["messages"]):
        content = turn["content"]
        for block in [{"text": content}] if isinstance(content, str) else content:
            yield turn["role"], block
