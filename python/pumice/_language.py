"""Language models."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, Unpack

from ._engine import DeviceOptions, Engine, fill_options
from ._handles import Handle
from ._native import Call, Cancelled, Error, PathName, check_names, enum_word, ffi, lib, text

# One user's message, or messages in the shapes of OpenAI's chat completions.
Messages = str | Sequence[Mapping[str, Any]]
End = Literal["going", "stopped", "called_tools", "reached_limit", "filled_context", "failed"]


class LanguageOptions(DeviceOptions, total=False):
    """The fields of pumice_language_options."""

    context: int | None
    micro_batch: int | None
    cache_type: Literal["f16", "q8_0"] | None
    device_layers: int | None
    host_expert_layers: int | None
    chat_template: str | None


class Sampling(TypedDict, total=False):
    """The fields of pumice_sampling. What is left out is as the model's file recommends."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    penalty_window: int | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    biases: Mapping[int, float] | None
    seed: int | None


class ReplyOptions(Sampling, total=False):
    """The fields of pumice_reply_request."""

    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "required"] | None
    only_tool: str | None
    calls_once: bool | None
    schema: Mapping[str, Any] | None
    template_arguments: Mapping[str, Any] | None
    continues_message: bool | None
    most_tokens: int | None
    stops: Sequence[str] | None
    ignores_end: bool | None
    cancel: threading.Event | None


_AS_JSON = ("messages", "tools", "schema", "template_arguments")
_TOOL_CHOICES = {"auto": lib.PUMICE_MAY_CALL, "required": lib.PUMICE_MUST_CALL}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Piece:
    """What a token has added to a reply. It holds whole characters and whole calls."""

    reasoning: str
    answer: str
    calls: tuple[ToolCall, ...]


class Reply(Iterator[Piece]):
    """A stream of pieces, each computed when it is asked for. Its fields hold all so far."""

    def __init__(
        self, conversation: "Conversation", pointer: Any, cancel: threading.Event | None
    ) -> None:
        self.reasoning = ""
        self.answer = ""
        self.calls: list[ToolCall] = []
        self.end: End = "going"
        self.prompt_tokens: int = pointer.prompt_tokens
        self.cached_tokens: int = pointer.cached_tokens
        self.generated_tokens = 0
        self._conversation = conversation
        self._number = conversation._replies
        self._pointer = pointer
        self._cancel = cancel
        self._bytes_seen = {"reasoning": 0, "answer": 0}

    def __next__(self) -> Piece:
        while self.end == "going":
            with self._conversation._using() as conversation:
                if self._number != self._conversation._replies:
                    raise Error("this reply's conversation has gone on to another")
                if self._cancel and self._cancel.is_set():
                    raise Cancelled("cancelled")
                piece = self._take_news()
                if piece:
                    return piece
                if self.end == "going":
                    Call().run(lib.pumice_reply_advance, [conversation], 1)
        raise StopIteration

    def finish(self) -> Self:
        for _ in self:
            pass
        return self

    def _new_text(self, part: str) -> str:
        seen, length = self._bytes_seen[part], getattr(self._pointer, f"{part}_length")
        self._bytes_seen[part] = length
        return ffi.buffer(getattr(self._pointer, part), length)[seen:].decode(errors="replace")

    def _take_news(self) -> Piece | None:
        reply = self._pointer
        calls = tuple(
            ToolCall(text(reply.calls[i].name), json.loads(text(reply.calls[i].arguments)))
            for i in range(len(self.calls), reply.call_count)
        )
        piece = Piece(self._new_text("reasoning"), self._new_text("answer"), calls)
        self.reasoning += piece.reasoning
        self.answer += piece.answer
        self.calls += calls
        self.generated_tokens = reply.generated_tokens
        self.end = enum_word("pumice_reply_end", reply.end, "PUMICE_REPLY_")
        return piece if piece.reasoning or piece.answer or calls else None


class LanguageModel(Handle):
    """A GGUF file or a Hugging Face folder. Weights load when they are first needed."""

    def __init__(
        self, path: PathName, *, engine: Engine | None = None, **options: Unpack[LanguageOptions]
    ) -> None:
        check_names(options, LanguageOptions)
        close = lib.pumice_language_model_close

        def create(engine_pointer: Any) -> Any:
            call = Call()
            struct = call.new("pumice_language_options *", lib.pumice_language_defaults())
            fill_options(call, struct, engine_pointer, {**options, "path": path})
            return call.run(lib.pumice_language_model_open, struct, free=close)

        super().__init__(create, close, engine)

    def reply(self, messages: Messages, **options: Unpack[ReplyOptions]) -> Reply:
        """In a conversation of its own."""
        return Conversation(self).reply(messages, **options)

    def complete(self, prompt: str, **options: Unpack[ReplyOptions]) -> Reply:
        """In a conversation of its own."""
        return Conversation(self).complete(prompt, **options)


class Conversation(Handle):
    """The cache of one chat. Each reply is given all messages, and evaluates only what is new."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__(
            lambda pointer: Call().run(lib.pumice_conversation_create, pointer),
            lib.pumice_conversation_free,
            model,
        )
        self._model = model
        self._replies = 0

    def reply(self, messages: Messages, **options: Unpack[ReplyOptions]) -> Reply:
        """Evaluates the prompt, and returns the stream of the reply."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._begin({"messages": messages}, options)

    def complete(self, prompt: str, **options: Unpack[ReplyOptions]) -> Reply:
        """Continues text without a chat template. The text may name control tokens."""
        return self._begin({"prompt": prompt}, options)

    def _begin(self, fields: dict[str, Any], options: ReplyOptions) -> Reply:
        check_names(options, ReplyOptions)
        fields |= options
        cancel = fields.pop("cancel", None)
        with Call(cancel) as call, self._using() as conversation:
            defaults = lib.pumice_reply_defaults(self._model._node.pointer)
            request = call.new("pumice_reply_request *", defaults)
            _fill_request(call, request, fields)
            self._replies += 1
            return Reply(self, call.run(lib.pumice_reply_begin, conversation, request), cancel)


def _fill_request(call: Call, request: Any, fields: dict[str, Any]) -> None:
    for name in _AS_JSON:
        if fields.get(name) is not None:
            fields[name] = json.dumps(fields[name])
    if (choice := fields.pop("tool_choice", None) or "auto") not in _TOOL_CHOICES:
        raise ValueError(f"tool_choice must be 'auto' or 'required', not {choice!r}")
    request.tool_choice = _TOOL_CHOICES[choice]
    stops = fields.pop("stops", None) or []
    if isinstance(stops, str):
        raise TypeError("stops must be a list of texts")
    request.stops = call.new("char *[]", [call.string(stop, "a stop") for stop in stops])
    request.stop_count = len(stops)
    biases = fields.pop("biases", None) or {}
    request.sampling.biases = call.new("pumice_token_bias[]", list(biases.items()))
    request.sampling.bias_count = len(biases)
    request.should_stop = call.stop_function()
    call.fill(request.sampling, {name: fields.pop(name, None) for name in Sampling.__annotations__})
    call.fill(request, fields)
