"""Run a real, governed NAT workflow that makes a given list of calls. Its components are in plugin/."""

import asyncio
import importlib
import json
import os
import sys
from contextlib import asynccontextmanager
from unittest.mock import patch

from csoai_extras.sealing import audit
from tests.governance.support import ENVIRONMENT, write_bundle
from tests.nat.support import PLUGIN, QUIET
from tests.support.evidence import DID_JSON, KEY_FILE, KEYS

os.environ.update(QUIET)
sys.path.append(str(PLUGIN))
scripted = importlib.import_module("scripted_workflow")


def governance(folder, policy, /, **options):
    """The options of a `csoai_governance` entry, for the `tools:` of a policy.yaml. None leaves an option out."""
    text = json.dumps({"schema": "csoai-min.policy/1", "tools": policy})
    entry = {"environment": ENVIRONMENT, "did_json": DID_JSON, "trail": folder / "trail", "key": KEY_FILE}
    entry |= {"bundle": write_bundle(folder / "governance.json", {"policy.yaml": text}), **options}
    return {name: value for name, value in entry.items() if value is not None}


def tools(*names, **options):
    return {name: {"_type": "tool", "tool": name, **options} for name in names}


def write_workflow(folder, entry, /, *, middleware=(), workflow=None, **sections):
    """Write workflow.yml. `sections` are NAT's, such as `functions`."""
    middleware = {"governance": {"_type": "csoai_governance", **entry}, **dict(middleware)} if entry else {}
    config = {"middleware": middleware, **sections, "workflow": workflow or {"_type": "script"}}
    (folder / "workflow.yml").write_text(json.dumps(config, default=str))  # JSON is YAML.
    return folder / "workflow.yml"


@asynccontextmanager
async def started(config_file):
    """NAT's session manager for a config."""
    from nat.runtime.loader import load_workflow

    scripted.RAN.clear()
    async with load_workflow(config_file) as sessions:
        yield sessions


async def run_once(sessions, message, *, user="Ana", answer=None, stream=False):
    """One workflow run. `answer` is the user: an async function from a prompt's text to the reply's."""
    from nat.data_models.interactive import HumanResponseText

    async def reply(prompt):
        return HumanResponseText(text=await answer(prompt.content.text))

    message = message if isinstance(message, str) else json.dumps(message)
    async with sessions.session(user_id=user, user_input_callback=answer and reply) as s, s.run(message) as runner:
        if stream:
            return "".join([chunk async for chunk in runner.result_stream(to_type=str)])
        return await runner.result(to_type=str)


def run_script(config_file, calls, **options):
    """Start a workflow, make the calls in one run, and stop it. Gives each result, or the error as text."""

    async def main():
        async with started(config_file) as sessions:
            return json.loads(await run_once(sessions, calls, **options))

    return asyncio.run(main())


def run_calls(folder, calls, functions, *, replies=None, user="Ana", **entry):
    """Make `[(name, arguments), ...]` in one run of a workflow that has these annotated functions as its tools.

    `entry` is the options of `csoai_governance`. `replies` is what the user types at each prompt, such as "yes".
    """
    waiting = list(replies or ())

    async def answer(text):
        return waiting.pop(0)

    named = {function.__name__: function for function in functions}
    with patch.dict(scripted.TOOLS, named):
        config = write_workflow(folder, entry, functions=tools(*named))
        return run_script(config, calls, user=user, answer=None if replies is None else answer)


def records(folder):
    """The calls in the folder's trail, which must be intact."""
    trail = audit(folder / "trail", KEYS)
    assert trail, trail.findings
    return list(trail.calls())


def story(folder):
    """(tool, outcome, how it ended) for each record."""
    return [(r.tool, r.outcome, r.ending and r.ending.status) for r in records(folder)]
