"""Our own texts inside the user's message, since many servers refuse two user messages in a row.

Where content is a list of blocks, each text stays a block. Where it may be a string, the texts become one, since some
servers take nothing else, and the view parts them again.
"""

from ctxbudget.formats.fields import blocks
from ctxbudget.jsonio import Json

CHECKPOINT, CHECKPOINT_END = "<cb:checkpoint", "</cb:checkpoint>"
NOTICE, NOTICE_END = "<cb:notice>", "</cb:notice>"
GAP = "\n\n"


def is_ours(text: str) -> bool:
    """Whether a text is a checkpoint or a notice and nothing more. A user may paste one, and go on writing."""
    if not text.startswith((CHECKPOINT, NOTICE)):
        return False
    end = CHECKPOINT_END if text.startswith(CHECKPOINT) else NOTICE_END
    at = text.find(end)
    return at < 0 or not text[at + len(end) :].strip()


def apart(text: str) -> list[str]:
    """The texts that `as_one_text` made this one of: a checkpoint, the user's own, and notices."""
    if not (text.startswith(CHECKPOINT) or text.endswith(NOTICE_END)):
        return [text]
    notices, end = [], len(text)
    while text.endswith(NOTICE_END, 0, end) and (at := text.rfind(GAP + NOTICE, 0, end)) > 0:
        notices.append(text[at + len(GAP) : end])
        end = at
    checkpoint, _, rest = text[:end].partition(CHECKPOINT_END + GAP)
    opening = [checkpoint + CHECKPOINT_END, rest] if rest and text.startswith(CHECKPOINT) else [text[:end]]
    return opening + notices[::-1]


def as_one_text(first: Json, second: Json, text_type: str) -> str | list[Json]:
    """The content of two messages, with one text where they meet. A string and a single block give the same prompt."""
    before, after = blocks(first, "content", text_type), blocks(second, "content", text_type)
    if before and after and isinstance(before[-1].get("text"), str) and isinstance(after[0].get("text"), str):
        met = {**before[-1], **after[0], "text": GAP.join(filter(None, (before[-1]["text"], after[0]["text"])))}
        before, after = [*before[:-1], met], after[1:]
    content = before + after
    listed = any(isinstance(each.get("content"), list | tuple) for each in (first, second))
    return content if listed else content[0]["text"]


def users_own(text: str) -> str:
    return GAP.join(each for each in apart(text) if not is_ours(each))
