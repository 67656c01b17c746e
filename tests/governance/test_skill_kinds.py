"""SKILL.md as people write it. Each case gives all that is granted: `name` outright, `name?` on conditions."""

import pytest

from csoai_extras.governance import Policy


def front(*lines, body=""):
    return "\n".join(["---", *lines, "---", body])


BOTH = "permitted_tools: [lookup, refund]"
AMBIGUOUS = None

FRONTMATTER = [
    (front(BOTH), "lookup refund"),
    (front("permitted_tools:", "- 'lookup'", '- "refund"'), "lookup refund"),
    (front("permitted_tools: lookup, refund"), "lookup refund"),
    (front('{"permitted_tools": ["lookup"]}'), "lookup"),
    (front("permitted_tools:", body="- wipe"), ""),
    (front("capabilities: []", body="- wipe"), ""),
    (front("permitted_tools: []", "capabilities: [{capability: wipe}]"), ""),
    (front("permitted_tools: [lookup]", "capabilities: [{capability: wipe}]"), "lookup"),
    (front("permitted_tools:", "  - lookup", "  # - wipe"), "lookup"),
    (front("capabilities: [lookup, {capability: refund, conditions: small}]"), "lookup refund?"),
    (front("capabilities:", "- capability: lookup", "  conditions: []"), "lookup"),
    (front("capabilities:", "- capability: lookup", "  description: Finds an order"), "lookup"),
    (front(body="- lookup"), "lookup"),
    (front("name: a", "description: |", "  permitted_tools:", "  - wipe", "  ---", body="- lookup"), "lookup"),
    ("\n\n" + front(BOTH), "lookup refund"),
    (f"--- \n{BOTH}\n...\n- wipe", "lookup refund"),
    (f"---\n{BOTH}\n- wipe", AMBIGUOUS),
    (f"---\n{BOTH}\n----\n- wipe", AMBIGUOUS),
    ("---\n- wipe\n---\n", AMBIGUOUS),
    (front("permitted_tools:", "\t- wipe"), AMBIGUOUS),
    (front("permitted_tools: {wipe: false}"), AMBIGUOUS),
    (front("permitted_tools: true", body="- wipe"), AMBIGUOUS),
    (front("permitted_tools: all but wipe"), AMBIGUOUS),
    ("<!-- licence -->\n" + front("invocation_conditions: [small]", body="## Tools\n- refund"), AMBIGUOUS),
    ("+++\ninvocation_conditions = ['small']\n+++\n## Tools\n- refund", AMBIGUOUS),
    (front(BOTH) + front("invocation_conditions: [small]"), AMBIGUOUS),
    (front(BOTH, body="invocation-conditions: [small]\n---"), AMBIGUOUS),
]
SCALARS = [
    (front("permitted_tools: [lookup, no, 12, null, 2027-01-01, 1.5]"), "lookup"),
    (front("permitted_tools: ['12', 'on']"), "12 on"),
    (front("permitted_tools: ['*', lookup]"), "lookup"),
    (front("permitted_tools:", "- lookup", "- refund: small"), "lookup"),
    (front("permitted_tools:", "- lookup", "- refund (small)"), "lookup"),
    (front("permitted_tools:", "- lookup", "- refund", "  - under 100"), "lookup"),
    (front("permitted_tools:", "- refund", "- refund: [small]"), ""),
    (front("permitted_tools:", "- refund", "- only under 100"), AMBIGUOUS),
    (front("permitted_tools:", "- refund", "- [small]"), AMBIGUOUS),
    (front("permitted_tools:", "- refund", "- conditions: [small]"), AMBIGUOUS),
    (front("permitted_tools:", "- ! wipe"), AMBIGUOUS),
    (front("permitted_tools:", "- !deny wipe"), AMBIGUOUS),
    (front("permitted_tools: !!python/object/apply:os.getcwd []"), AMBIGUOUS),
    *(
        (front(BOTH, f"invocation_conditions: {value}"), "lookup? refund?")
        for value in (
            "small",
            "[100]",
            "100",
            "[true]",
            "false",
            "[{max: 100}]",
            "{max: 100}",
            "[[a]]",
            "[null]",
            ">\n a",
        )
    ),
    (front(BOTH, "invocation_conditions: ['']"), AMBIGUOUS),
    (front(BOTH, "invocation_conditions:", "- #1 customers"), AMBIGUOUS),
    (front("invocation_conditions: [small]", "capabilities: [{capability: refund}]"), "refund?"),
    (front("invocation_conditions: [small]", body="- refund"), "refund?"),
]
ANCHORS_AND_REPEATS = [
    (front("shared: &c [small]", "capabilities: [lookup, {capability: refund, conditions: *c}]"), "lookup refund?"),
    (front("base: &b {conditions: [small]}", "capabilities: [{<<: *b, capability: refund}]"), "refund?"),
    (
        front("capabilities:", "- &b {capability: refund, conditions: [small]}", "- {<<: *b, capability: wire}"),
        "refund? wire?",
    ),
    (
        front("base: &b {conditions: [small]}", "capabilities: [{<<: *b, capability: refund, conditions: []}]"),
        "refund?",
    ),
    (front("base: &b {invocation_conditions: [small]}", "<<: *b", BOTH), "lookup? refund?"),
    (front("<<: {permitted_tools: [wipe]}", "permitted_tools: [lookup]"), "lookup"),
    (front("permitted_tools: &t [lookup, wipe]", "forbidden_tools: *t"), ""),
    (front("permitted_tools: [lookup, &w wipe]", "forbidden_tools: [*w]"), "lookup"),
    (front("permitted_tools: &t [wipe]", "verboten: *t"), AMBIGUOUS),
    (front("forbidden: [&w wipe]", "permitted_tools: [lookup, *w]"), "lookup"),
    (front("conditions: &c [small]", BOTH), AMBIGUOUS),
    (front("permitted_tools: *missing"), AMBIGUOUS),
    (front("permitted_tools: &self [*self]"), AMBIGUOUS),
    (front("permitted_tools: [lookup]", "permitted_tools: [wipe]"), AMBIGUOUS),
    (front(BOTH, "invocation_conditions: [small]", "'invocation_conditions': []"), AMBIGUOUS),
    (front("capabilities:", "- capability: refund", "  conditions: [small]", "  conditions: []"), AMBIGUOUS),
    (front("capabilities:", "- capability: lookup", "  capability: wipe"), AMBIGUOUS),
    (front("capabilities: [{capability: refund}, {capability: refund, conditions: small}]"), "refund?"),
    (front("capabilities: [{capability: refund, conditions: small}, {capability: refund}]"), "refund?"),
]
OTHER_KEYS = [
    *(
        (front(BOTH, line), "lookup refund")
        for line in (
            "name: support", "description: Use when a customer asks for a refund", "version: 1.2", "tags: [a, b]",
            "reviewed-by: ops", "last_updated: 2027-01-01", "metadata: {anything: goes}", "status: active",
            "forbidden-tools: [wipe]", "deniedTools: wipe", "never: [wipe]", "not_permitted: [wipe]", "deny: [wipe]",
            "allowed-tools: lookup refund", "x-owner: ops", "x-forbidden: [wipe]", "forbidden_tools: []",
            "forbidden_tools: [delete all users]", "forbidden:\n- capability: wipe", "notes: Reviewed in May.",
        )
    ),
    *(
        (front(BOTH, line), AMBIGUOUS)
        for line in (
            "invocationConditions: [small]", "invocation_condition: small", "Invocation_Conditions: [small]",
            "invocaton_conditons: [small]", "conditions: [small]", "constraints: [small]", "requires_approval: true",
            "when: weekdays", "max_amount: 100", "enabled: false", "valid_until: 2026-01-01", "bedingungen: [klein]",
            "metadata: {conditions: [small]}", "status: revoked", "tool_conditions: [small]", "tool_limits: [small]",
            "not_after: 2026-01-01", "not_on: weekends", "disabled: true", "metadata: {requires_approval: true}",
            "title: Forbidden tools", "type: denylist", "approved: false", "status: draft",
        )
    ),
    (front(BOTH, "forbidden_tools: [refund]"), "lookup"),
    (front(BOTH, "tools_needing_approval: [refund]"), "lookup"),
    (front(BOTH, "allowed-tools: lookup"), "lookup"),
    (front("capabilities:", "- capability: refund", "  description: Only for small amounts"), "refund?"),
    (front(BOTH, "notes: Never use refund."), "lookup"),
    (front(BOTH, "notes: Use refund only under 100."), "lookup refund?"),
    (front("permitted_tools: [lookup, delete_user]", "forbidden_tools: ['delete_*']"), "lookup"),
    (front("permitted-tools: [lookup]", body="- wipe"), ""),
    (front("permited_tools: [lookup]", body="- wipe"), AMBIGUOUS),
    (front("forbidden_tools: [wipe]", body="- lookup\n- wipe"), "lookup"),
    *(
        (front("capabilities:", "- capability: lookup", "- capability: refund", f"  {line}"), "lookup")
        for line in ("condition: small", "allowed: false", "when: small", "Conditions: [small]", "status: disabled")
    ),
    (front("capabilities:", "- capability: refund", "- conditions: [small]"), AMBIGUOUS),
    (front("capabilities:", "- capability: refund", "  conditions:", "- small"), AMBIGUOUS),
    (front("capabilities:", "- capability: refund", "conditions: [small]"), AMBIGUOUS),
]  # fmt: skip
HEADINGS = [
    *(
        (f"# Support agent\n\nIt helps.\n\n{heading}\n- lookup", "lookup")
        for heading in (
            "## Capabilities", "## Allowed", "## Permitted tools", "### ALLOWED ACTIONS:", "## **Tools**",
            "## Tools ##",
            "## 2. Granted capabilities", "## ✅ Allowed", "Capabilities\n---", "Capabilities\n===",
            "## What the agent may do", "## Tools and capabilities", "## Allowed\n### Tools", "## permitted_tools",
            "## Allowed\n<!-- sorted -->", "## Forbidden\n- wipe\n## Allowed",
        )
    ),
    *(
        (f"# Agent\n\n{heading}\n- wipe", "")
        for heading in (
            "", "## Forbidden", "## Not allowed", "## Disallowed tools", "## Tools to avoid", "## Verboten", "## 禁止",
            "## Allowed (with approval)", "## Capabilities we removed", "## Planned capabilities", "## ❌ Tools",
            "## ~~Allowed~~", "## Allowed?", "## Non-permitted tools", "Forbidden\n---", "**Allowed**", "Allowed:",
            "## Forbidden\n### Tools", "## Verboten\n### Tools", "## Examples\n### Allowed", "## Allowed\n### Never",
            "## Allowed\nNone of these:", "## Allowed\n---", "## Allowed\n<!-- not these -->", "> ## Allowed",
            "**Forbidden**\n### Tools", "<del>\n\n## Allowed", "<details><summary>Old</summary>\n\n## Allowed",
            "<h2>Forbidden</h2>\n\n### Tools", "```\n## Allowed\n```", "<!--\n## Allowed\n-->", "##",
        )
    ),
    ("# Capabilities\n- lookup", "lookup"),
    ("# Example agent\n## Tools\n- lookup", "lookup"),
    ("# Agent\n## Allowed\n- lookup\n# Forbidden\n## Tools\n- wipe", "lookup"),
    ("# Forbidden\n## Tools\n- wipe", ""),
    ("# Verboten\n## Tools\n- wipe", ""),
    ("# Orders\n## Capabilities\n- lookup", "lookup"),
    ("# Planned agent features\n## Tools\n- wipe", ""),
    ("# Things the agent is kept from\n## Tools\n- wipe", ""),
    ("# Agent\n> This file is obsolete.\n## Allowed\n- wipe", ""),
    ("# Agent\nThe agent must never use the following.\n## Tools\n- wipe", ""),
    ("# Agent\nOld: <del>\n## Tools\n- wipe", ""),
    ("## Allowed*\n- wipe", ""),
    ("# Planned\n## Tools\n- wipe", ""),
    ("# Agent\nThe following tools are disabled.\n## Tools\n- wipe", ""),
    ("# Agent\nThe agent may only use the tools listed below.\n## Tools\n- lookup", "lookup"),
    ("## Tools\n- lookup\n## Allowed actions\n- refund", "lookup refund"),
]  # fmt: skip
BULLETS = [
    *(
        (bullet, "send_email")
        for bullet in (
            "* send_email", "+ send_email", "-\tsend_email  ", "  - send_email", "- `send_email`", "- **send_email**",
            "- send\\_email", "- [send_email](docs.md)", "- [x] send_email", "- send_email <!-- reviewed -->",
            "## Tools\n1. send_email",
        )
    ),
    ("- mcp__files__read\n- files.read\n- a:b/c-d\n- __init__", "mcp__files__read files.read a:b/c-d __init__"),
    ("- 検索\n- खोज\n- búsqueda", "検索 खोज búsqueda"),
    ("- no_reply\n- deny\n- limit\n- confirm", "no_reply deny limit confirm"),
    *(
        (f"- lookup\n- {bullet}\n- search", "lookup search")
        for bullet in (
            "wipe (forbidden)", "wipe: never", "wipe — only with approval", "wipe only under 100 EUR",
            "`wipe` if asked",
            "~~wipe~~", "<del>wipe</del>", "[ ] wipe", "[-] wipe", "wipe*", "wipe[^1]", "wipe?", "❌ wipe", "!wipe",
            "![wipe](x.png)", '[wipe](x "never")', "wipe <!-- not yet -->", "<!-- wipe -->", "> wipe", "- wipe", "",
            "wipe\n  - forbidden", "wipe\n  - do not use", "wipe\n  must never be called.", "wipe\n  -",
        )
    ),
    ("- refund\n- refund (small)", ""),
    ("- refund\n- ~~refund~~", ""),
    ("- refund\n- [ ] refund", ""),
    ("- lookup\n- MUST NOT call wipe", "lookup"),
    ("- lookup\n- Never use:\n- wipe", "lookup"),
    ("- lookup\n- **Forbidden**\n- wipe", "lookup"),
    ("- lookup\n- Forbidden:\n  - wipe", "lookup"),
    ("- lookup\n- wipe\n- Forbidden:\n  - wipe", "lookup"),
    ("- lookup\n- Verboten:\n- wipe", "lookup"),
    ("- lookup\n- Deny\n- wipe", "lookup"),
    ("- lookup\n- **Verboten:**\n- wipe", "lookup"),
    ("- lookup\n- Tools below are off\n- wipe", "lookup"),
    ("- ~~lookup\n- wipe\n- drop~~", ""),
    ("- lookup <s>\n- wipe", ""),
    ("- refund\n- only under 100 EUR", ""),
    ("- refund\n- all of the above need approval", ""),
    ("- refund\n- Conditions:\n  - small", ""),
    ("- refund\n- Conditions\n  - small", ""),
    ("- refund:\n  - small\n- lookup", "refund? lookup"),
    ("- lookup\n  ## Forbidden\n- wipe", ""),
    ("- lookup\n  Forbidden:\n- wipe", ""),
    ("- lookup\n\n  Never use these\n- wipe", ""),
    ("- refund\n- Refund\n  - small", "refund? Refund?"),
    ("- tool_1_0\n  - small\n- tool_10", "tool_1_0? tool_10"),
    ("- send email\n- lookup", "send email lookup"),
    ("- refund\n- refund sparingly", "refund sparingly"),
    ("1. wipe\n2. report", ""),
    ("+ lookup\n- wipe", "lookup"),
]  # fmt: skip
CONDITIONS = [
    *(
        (f"- refund{rest}\n- lookup", "refund? lookup")
        for rest in (
            "\n  - small", "\n    - small", "\n\t- small", "\n - small", "\n * small", "\n  + small", "\n  1) small",
            "\n\n  - small", "\n  small", "\n\n  Small ones.", "\n  > small", "\n  ```\n  small\n  ```", "\n  2. small",
            "\n        - small", "\n\n        - small", "\n  - - small", "\n  - [ ] small", "\n  - ~~small~~",
            "\n  - not above 100", "\n  - call lookup first", "\n  <!-- a -->\n  - small", "\n  <b>small</b>",
            "\n\u00a0\u00a0-\u00a0small",
        )
    ),
    ("## Tools\n1. refund\n  - small\n2. lookup", "refund? lookup"),
    (front(BOTH, body="- refund: pays back\n - small"), "lookup refund?"),
    ("- refund\n<!-- why -->\n  - small", "refund?"),
    ("- refund\n  - small\n- refund", "refund?"),
    ("- refund\n## Allowed\n- refund\n  - small", "refund?"),
    (front(BOTH, body="- refund\n  - small"), "lookup refund?"),
    (front(BOTH, body="# Agent\n- lookup\n- refund\n  - small"), "lookup refund?"),
    (front(BOTH, body="## Tools\n- lookup\n- refund (small)"), "lookup"),
    (front(BOTH, body="## Tools\n- lookup\n- refund: only under 100 EUR"), "lookup refund?"),
    (front(BOTH, body="## Tools\n- `lookup`: finds an order\n- `refund`: pays it back"), "lookup refund"),
]  # fmt: skip
NOT_LISTS = [
    ("```\n- wipe\n```", ""),
    ("~~~md\n## Allowed\n- wipe", ""),
    ("    - wipe", ""),
    ("> - wipe", ""),
    ("<!--\n- wipe\n-->\n- lookup", "lookup"),
    ("- lookup\n<!-- - wipe -->\n- search", "lookup search"),
    ("- lookup\n<!-- retired -->\n- wipe", "lookup"),
    ("<!-- forbidden -->\n- wipe", ""),
    ("- lookup <!--\n- wipe\n- drop\n-->", AMBIGUOUS),
    ("## Tools\n| Tool | Allowed |\n|---|---|\n| wipe | no |", ""),
    ("<ul><li>wipe</li></ul>", ""),
    ("• wipe", ""),
    ("- lookup\n\n***\n\n- wipe", "lookup"),
]
AFTER_THE_LIST = [
    *(
        (f"- lookup\n{text}", "lookup")
        for text in (
            "Never use:\n- wipe", "\nThe agent MUST NOT use:\n\n- wipe", "\n**Forbidden**\n- wipe", "Verboten:\n- wipe",
            "\nNever:\n- delete customer data", "\nRequires approval:\n- refund", "\nDo not use `wipe`.",
            "\nAnything not listed above is forbidden.", "\nAll other tools need approval.", "\nSee the runbook.",
            "\nExample:\n```\n- wipe\n```", "\n[docs]: https://example.org", "\n---\nWritten by ops.",
            "\nNever call any of these tools:\n- wipe", "\nOff limits:\n- wipe", "\nWe dropped these.\n\n- wipe",
            "\n| Tool | Allowed |\n|-|-|\n| wipe | no |", "\n> - wipe", "\n<div>\n- wipe\n</div>",
            "\n<details><summary>Old</summary>\n\n- wipe\n\n</details>", "## Off limits\n- wipe the database",
            "## Allowed with conditions\n- refund\n  - small", "## Conditional tools\n- refund\n  - small",
            "Forbidden\n---\n- wipe", "\nThe following are forbidden.\n- wipe", "\nNever use these tools:\n- wipe",
        )
    ),
    *(
        (f"- refund\n{text}", "")
        for text in (
            "only under 100 EUR", "\nNur unter 100 EUR.", "\nThese are disabled.", "\n> With a manager's consent.",
            "\nConditions:\n- approved", "* under 100 EUR", "\n[^1]: small", "  - small\nor old",
            "\n| Limit | Value |\n|-|-|\n| amount | 100 |", "\n| Tool | For |\n|-|-|\n| refund | managers |",
            "\nThese need approval.\n\n- wipe", "\nNever twice.", "\nNot for guests.", "- not guests", "1. approved",
            "\nNever for:\n- guests", "\nOnly:\n- weekdays", "\nLimited to:\n- EUR", "\nRequires:\n- approval",
            "\nNever:\n- more than 100 EUR",
            "\nNever use:\n- refund", "\nDo not use refund.", "\nOnly if:\n- the amount is small",
            "\nOnly if:\n- approved",
        )
    ),
    ("- lookup\n- refund\n\nRefunds are for managers.", "lookup refund?"),
]  # fmt: skip
ELSEWHERE = [
    (start + text, expected)
    for start in (front(BOTH), "## Allowed\n- lookup\n- refund\n\n")
    for text, expected in (
        ("## Usage\nUse lookup to find an order, then refund.", "lookup refund"),
        ("## Style\n- Be brief.\n- Never guess.", "lookup refund"),
        ("## Examples\n- lookup\n```\nnever refund\n```", "lookup refund"),
        ("## Forbidden\n- refund_all\n- lookup-admin", "lookup refund"),
        ("## Forbidden\nThese tools are dangerous.\n- wipe", "lookup refund"),
        ("## Forbidden\n- wipe (use lookup instead)\n- Any tool not listed above", "lookup refund"),
        ("## Restrictions\n- wipe\n- Never call drop", "lookup refund"),
        ("## lookup\nFinds an order.", "lookup refund"),
        ("## Forbidden\n- refund", "lookup"),
        ("## Verboten\n- `Refund`", "lookup"),
        ("## Verboten\n- wipe, refund", "lookup"),
        ("## Verboten\n### refund", "lookup"),
        ("## Forbidden\nrefund and wipe", "lookup"),
        ("## Forbidden\n```\nrefund\n```", "lookup"),
        ("## Notes\nNever use refund.", "lookup"),
        ("## Notes\n`refund` pays out. Do not use it.", "lookup"),
        ("## Notes\n> The agent mustn’t issue refunds.", "lookup"),
        ("## Status\n| Tool | Allowed |\n|-|-|\n| refund | no |", "lookup"),
        ("## With approval\n- refund", "lookup"),
        ("## Notes\nUse refund only under 100 EUR.", "lookup refund?"),
        ("## refund\n- a manager agrees", "lookup refund?"),
        ("## Limits\n- refund: 100 a day", "lookup refund?"),
        ("## Conditions\n- Refunds are small", "lookup refund?"),
        ("## Notes\n**Conditions:** under 100 EUR", "lookup? refund?"),
        ("## Conditions\n- small", "lookup? refund?"),
        ("## Invocation conditions\nA manager agrees.", "lookup? refund?"),
        ("## Constraints\n- business hours", "lookup? refund?"),
        ("## Rules\nEvery tool call needs approval.", "lookup? refund?"),
        ("## Rules\nAll tools are subject to:\n- a daily budget", "lookup? refund?"),
        ("## Notes\nAll tools are disabled.", ""),
    )
] + [(front(BOTH, body="Only during business hours."), "lookup? refund?")]
UNSEEN = [(f"- lookup{character}- wipe", AMBIGUOUS) for character in "\x00\x0b\x0c\x1b\x85\u2028\u202e\ud800"] + [
    ("- wi\u200bpe", ""),
    ("- lookup\n" + "".join("  " * depth + "- deeper\n" for depth in range(1, 40)), AMBIGUOUS),
]

CASES = [
    *FRONTMATTER, *SCALARS, *ANCHORS_AND_REPEATS, *OTHER_KEYS, *HEADINGS, *BULLETS, *CONDITIONS, *NOT_LISTS,
    *AFTER_THE_LIST, *ELSEWHERE, *UNSEEN,
]  # fmt: skip


def granted(text):
    skill = Policy(text).skill
    if skill.problem:
        assert not skill.grants and skill.problem.startswith("line ")
        return AMBIGUOUS
    return " ".join(grant.capability + "?" * bool(grant.conditions) for grant in skill.grants)


@pytest.mark.parametrize(("text", "expected"), CASES, ids=[ascii(text)[:150] for text, _ in CASES])
def test_a_file_grants_what_its_author_meant_however_it_is_saved(text, expected):
    assert granted(text) == expected
    for saved in ("\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "\r"), text + "\n\n"):
        assert Policy(saved).skill == Policy(text + "\n").skill
        assert granted(saved) == expected
