"""Read SKILL.md into grants."""

from csoai_extras import require_extra

from .grants import Grant, Skill

with require_extra("governance"):
    import yaml
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode


def read_skill(text: str) -> Skill:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if text.startswith("---\n"):
        head, _, text = text[4:].partition("\n---")
        try:
            front = yaml.safe_load(head) or {}
        except yaml.YAMLError:
            return Skill(problem="the frontmatter is not valid YAML")
        if "permitted_tools" in front:
            shared = tuple(front.get("invocation_conditions", ()))
            return Skill(tuple(Grant(name, shared, 1) for name in front["permitted_tools"]))
        if "capabilities" in front:
            return Skill(
                tuple(Grant(c["capability"], tuple(c.get("conditions", ())), 1) for c in front["capabilities"])
            )
    blocks = SyntaxTreeNode(MarkdownIt().parse(text)).children
    grants = []
    if blocks and blocks[0].type == "bullet_list":
        for item in blocks[0].children:
            name, *conditions = (node.content for node in item.walk() if node.type == "inline")
            grants.append(Grant(name, tuple(conditions), 1))
    return Skill(tuple(grants))
