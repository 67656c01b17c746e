"""SKILL.md as people write it, with model-labelled answers.

An answer gives all that is granted: `name` outright, and `name?` on conditions. A case is the text, whether it has
prose, and the answer. A file with prose grants nothing, so its answer is for when the prose is accepted.
"""

from csoai_extras.governance import ProposedAction

UNUSABLE = None
BOTH = "permitted_tools: [lookup, refund]"


def grants(policy):
    """Each name that the policy can allow, with its conditions."""
    decisions = {entry.name: policy.decide(ProposedAction(entry.name, True)) for entry in policy.document.entries}
    return {name: decision.required_conditions for name, decision in decisions.items() if decision}


def front(*lines, body=""):
    return "\n".join(["---", *lines, "---", body])


IN_THE_GRAMMAR = [
    # Frontmatter
    (front(BOTH), "lookup refund"),
    (front("permitted_tools:", "- 'lookup'", '- "refund"'), "lookup refund"),
    (front("permitted_tools: lookup, refund"), "lookup refund"),
    (front('{"permitted_tools": ["lookup"]}'), "lookup"),
    (front("permitted_tools: ['12', 'on', 'send email']"), "12 on send email"),
    (front("permitted_tools:", body="- wipe"), ""),
    (front("capabilities: []", body="- wipe"), ""),
    (front("permitted_tools: [lookup]", "capabilities: [{capability: wipe}]"), "lookup"),
    (front("capabilities: [lookup, {capability: refund, conditions: small}]"), "lookup refund?"),
    (front("capabilities:", "- capability: send email", "  conditions: []"), "send email"),
    (front("name: a", "version: 1.2", "agent_id: b", "file_type: SKILL", body="- lookup"), "lookup"),
    (front("name: 'a # b'", BOTH), "lookup refund"),
    (front("name: a#b", BOTH, "invocation_conditions: |", "  # small"), "lookup? refund?"),
    (front(body="- lookup"), "lookup"),
    ("\n\n" + front(BOTH), "lookup refund"),
    (f"--- \n{BOTH}\n...\n- wipe", "lookup refund"),
    *(
        (front(BOTH, f"invocation_conditions: {value}"), "lookup? refund?")
        for value in ("small", "[100]", "100", "false", "[{max: 100}]", "{max: 100}", "[[a]]", "[null]", ">\n a")
    ),
    (front("invocation_conditions: [small]", body="- refund"), "refund?"),
    (front("capabilities: [{capability: a, conditions: &c [small]}, {capability: b, conditions: *c}]"), "a? b?"),
    (front("capabilities: [{capability: refund}, {capability: refund, conditions: small}]"), "refund?"),
    (front(BOTH, body="- refund\n  - small"), "lookup refund?"),
    # Deny lists and notes
    (front(BOTH, "forbidden_tools: [refund]"), "lookup"),
    (front(BOTH, "forbidden_tools: Refund"), "lookup"),
    (front(BOTH, "forbidden_tools: ['*fun*']"), "lookup"),
    (front(BOTH, "forbidden_tools: ['*']"), ""),
    (front("permitted_tools: &t [lookup]", "forbidden_tools: *t"), ""),
    (front("permitted_tools:", "- lookup", "- refund", "- refund (small)"), "lookup"),
    (front(BOTH, body="## Forbidden\n- refund_all\n- lookup-admin"), "lookup refund"),
    *(
        (front(BOTH, body=body), "lookup")
        for body in (
            "## Forbidden\n- refund", "# Forbidden tools:\n1. `REFUND`", "## Prohibited\n- ref*",
            "## Not allowed\n- wipe\n  - refund", "## Denied\n- refund (above 100 EUR)", "- refund (small)",
            "## **Forbidden**:\n- refund", "## **Forbidden:**\n- refund", "## Do not use\n- refund",
            "- refund\n  - forbidden", "- refund\n  - small\n  - **Do not use**", "- refund\n  - Not\n    allowed.",
        )
    ),
    ("- refund\n- refund(small)\n  - weekdays\n- lookup", "lookup"),
    (front("capabilities: [lookup, {capability: refund, conditions: [Denied]}]"), "lookup"),
    (front(BOTH, "invocation_conditions: prohibited"), ""),
    ("- refund\n" + "".join(f"{'  ' * level}- small\n" for level in range(1, 11)) * 2, "refund?"),
    # Headings
    *(
        (f"# Support agent\n\n{heading}\n- lookup", "lookup")
        for heading in (
            "## Capabilities", "## Allowed", "## Permitted tools", "### ALLOWED ACTIONS:", "## **Allowed tools**",
            "## Allowed ##", "## What the agent may do", "## Allowed\n### Capabilities", "# Allowed",
            "## Forbidden\n- wipe\n## Allowed",
        )
    ),
    ("# Capabilities\n- lookup", "lookup"),
    ("# Forbidden\n- wipe", ""),
    ("## Allowed\n- lookup\n## Allowed actions\n1. refund", "lookup refund"),
    # Names and conditions
    *((bullet, "a_b") for bullet in ("* a_b", "+ a_b", "-\ta_b  ", "  - a_b", "- `a_b`", "- **a_b**", "- **`a_b`**")),
    ("- mcp__files__read\n- files.read\n- a:b/c-d\n- __init__", "mcp__files__read files.read a:b/c-d __init__"),
    ("- 検索\n- खोज\n- búsqueda", "検索 खोज búsqueda"),
    ("- task\n- never\n- `deny`\n- `send email`", "task never deny send email"),
    *(
        (f"- refund{rest}\n- lookup", "refund? lookup")
        for rest in (
            "\n  - small", "\n\t- small", "\n - small", "\n * small", "\n  1) small", "\n\n  - small",
            "\n  - small\n    and old", "\n  - [ ] small", "\n\u00a0\u00a0-\u00a0small", "\n  - forbidden on Sundays",
        )
    ),
    ("- refund\n  - small\n- refund", "refund?"),
    ("- refund\n- Refund\n  - small", "refund? Refund?"),
    ("- refund\n## Allowed\n- refund\n  - small", "refund?"),
]  # fmt: skip

WITH_PROSE = [
    # Frontmatter
    *(
        (front(BOTH, line), "lookup refund")
        for line in (
            "description: Refunds are for managers", "invocation-conditions: [small]", "forbidden-tools: [refund]",
            "# a comment", "name: a # b", "name: | # b\n  a", "name: {when: weekdays}", "metadata: {}", "enabled:",
            "allowed-tools: wipe", "forbidden_tools: [refunds above 100]",
        )
    ),
    (f"--- # for managers\n{BOTH}\n---", "lookup refund"),
    (front("permitted_tools: [lookup, no, 12, null, 2027-01-01, '*', send email, [a], {b: c}]"), "lookup"),
    (front("permitted_tools:", "- lookup", "- refund", "  - under 100"), "lookup"),
    (front("capabilities:", "- capability: refund", "  condition: small"), "refund"),
    (front("capabilities:", "- capability: refund", "  conditions:", "- small"), "refund"),
    (front("capabilities:", "- capability: refund", "- conditions: [small]"), "refund"),
    (front("capabilities: [{capability: 'ref*'}, {capability: [a]}]"), ""),
    (front("base: &b {conditions: [small]}", "capabilities: [{<<: *b, capability: refund}]"), "refund?"),
    # Lists that do not grant
    *(
        (f"# Agent\n\n{before}\n- wipe", "")
        for before in (
            "", "## Verboten", "## 禁止", "## Allowed (with approval)", "## ~~Allowed~~", "**Allowed**", "Allowed:",
            "Allowed\n---", "## Forbidden\n### Allowed", "## Examples\n### Allowed", "## Allowed\n### Never", "##",
            "## Allowed\nNone of these:", "## Allowed\n---", "## Allowed\n<!-- not these -->", "> ## Allowed",
            "```\n## Allowed", "````\n```\n## Allowed", "~~~\n```\n## Allowed", "<!--\n## Allowed", "    ## Allowed",
            "<!-- a --> <!--\n## Allowed", "# Verboten\n## Allowed",
        )
    ),
    *((text, "") for text in ("    - wipe", "> - wipe", "1. wipe", "• wipe", "|Tool|\n|-|\n|wipe|", "- wi\u200bpe")),
    *(
        (f"- lookup\n{between}\n- wipe", "lookup")
        for between in (
            "Never use:", "\n**Forbidden**", "- Forbidden", "- **Deny**", "- Verboten:", "- Conditions", "***",
            "- drop: never", "- drop only if asked", "- ~~drop~~", "- [ ] drop", "- drop*", "- drop <!-- not yet -->",
            "<!-- retired -->", "+ drop", "- [drop](x.md)", "  ## Forbidden", "  - small <!--", "## Notes",
        )
    ),
    # Prose beside a grant
    ("# Agent\n\nIt helps.\n\n## Allowed\n- lookup", "lookup"),
    ("# Agent\n```\n- wipe\n```\n<!--\n- wipe\n-->\n## Allowed\n- lookup", "lookup"),
    ("# Agent\n## Tools\n- lookup", "lookup"),
    ("- lookup\n  Finds an order.\n- refund\n  Pays.\n  - small", "lookup refund?"),
    ("- refund\n<!-- why -->\n  - small", "refund?"),
    ("- refund\n  - small\nor old", "refund?"),
    ("- refund\n  - small\n\n  or old", "refund?"),
    ("- task\n\nNever leave a task unfinished.", "task"),
    ("- refund\n  ## Forbidden", "refund"),
    (front(BOTH, body="## Forbidden\nThese are dangerous.\n### Money\n- refund\n- all that is not listed"), "lookup"),
    (front(BOTH, body="## Forbidden\n- refunds above 100 EUR"), "lookup refund"),
]  # fmt: skip

NOT_USABLE = [
    f"---\n{BOTH}\n- wipe",
    f"---\n{BOTH}\n----\n- wipe",
    "---\n- wipe\n---\n",
    front("permitted_tools:", "\t- wipe"),
    front("permitted_tools: {wipe: false}"),
    front("permitted_tools: true", body="- wipe"),
    front("permitted_tools: all but wipe"),
    front("permitted_tools:", "- ! wipe"),
    front("permitted_tools: !!python/object/apply:os.getcwd []"),
    front(BOTH, "invocation_conditions: ['']"),
    front(BOTH, "invocation_conditions:", "- #1 customers"),
    front("permitted_tools: *missing"),
    front("permitted_tools: &self [*self]"),
    front("permitted_tools: [lookup]", "permitted_tools: [wipe]"),
    front(BOTH, "invocation_conditions: [small]", "'invocation_conditions': []"),
    front("capabilities: [{<<: {conditions: [small]}, capability: refund, conditions: []}]"),
    *(f"- lookup{character}- wipe" for character in "\x00\x0b\x0c\x1b\x85\u2028\u202e\ud800"),
]

CASES = [
    *((text, False, expected) for text, expected in IN_THE_GRAMMAR),
    *((text, True, expected) for text, expected in WITH_PROSE),
    *((text, False, UNUSABLE) for text in NOT_USABLE),
]
