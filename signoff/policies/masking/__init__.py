"""Masking: what people, logs and the model may not see, and how the agent gets it back.

names      which names are secret
shapes     what one word looks like: a credential, a place, a passphrase
shell      where a value ends in text that may be run
in_text    the values that follow those names in URLs, commands and lines of configuration
in_diffs   the same, on each side of a diff
marking    the values that are paired with them in data, and in JSON text
repeats    copies of those values elsewhere
restoring  putting them back into what was written from a masked view
mask       all of it together, for one decision
"""

from signoff.policies.masking.mask import Mask
from signoff.policies.masking.shapes import MASKED

__all__ = ["MASKED", "Mask"]
