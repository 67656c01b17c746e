"""A model for NAT's real agents. It makes the tool calls that its config lists, then repeats what the tools said."""

import json

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from nat.builder.framework_enum import LLMFrameworkEnum
from nat.builder.llm import LLMProviderInfo
from nat.cli.register_workflow import register_llm_client, register_llm_provider
from nat.data_models.llm import LLMBaseConfig


class ModelConfig(LLMBaseConfig, name="scripted"):
    calls: list[tuple[str, dict]]


class Model(BaseChatModel):
    calls: list[tuple[str, dict]]

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _stream(self, messages, *arguments, **options):
        if results := [message.content for message in messages if message.type == "tool"]:
            yield ChatGenerationChunk(message=AIMessageChunk(json.dumps(results)))
        else:
            calls = [{"name": name, "args": args, "id": f"call-{n}"} for n, (name, args) in enumerate(self.calls)]
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls))

    def _generate(self, messages, *arguments, **options):
        return ChatResult(generations=list(self._stream(messages)))


@register_llm_provider(ModelConfig)
async def provider(config, builder):
    yield LLMProviderInfo(config=config, description="Makes scripted tool calls.")


@register_llm_client(ModelConfig, LLMFrameworkEnum.LANGCHAIN)
async def client(config, builder):
    yield Model(calls=config.calls)
