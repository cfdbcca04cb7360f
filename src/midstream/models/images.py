"""History for a model that reads only text."""

from dataclasses import replace

from midstream.messages import CallResult, Image, Message, Part, Text

NO_IMAGE = "(An image, which you cannot see.)"


def without_images(message: Message) -> Message:
    return Message(message.role, tuple(map(_as_text, message.parts)))


def _as_text(part: Part) -> Part:
    if isinstance(part, CallResult) and part.images:
        return replace(part, text="\n".join([part.text, *[NO_IMAGE] * len(part.images)]), images=())
    return Text(NO_IMAGE) if isinstance(part, Image) else part
