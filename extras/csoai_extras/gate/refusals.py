"""How a refusal reaches the model, or the code that made the call."""

from csoai_extras.governance.ruling import Ruling


def refusal_text(tool: str, ruling: Ruling) -> str:
    """What the model is told in place of the tool's result."""
    lines = [f'Governance refused "{tool}", and it did not run: {ruling.reason}']
    if ruling.detail:
        lines.append(ruling.detail)
    lines.append(f"Clauses: {', '.join(ruling.governing_clause_refs)}")
    if ruling.required_conditions:
        lines += ["Conditions:", *(f"- {condition}" for condition in ruling.required_conditions)]
    return "\n".join(lines)


class GovernanceDenied(Exception):
    """Governance refused a call that code made itself, so there was no model to tell."""

    def __init__(self, decision: Ruling, tool: str) -> None:
        super().__init__(decision, tool)
        self.decision, self.tool = decision, tool

    def __str__(self) -> str:
        return refusal_text(self.tool, self.decision)

    def __repr__(self) -> str:
        """Some agents show the model an error's `repr`."""
        return f"{type(self).__name__}({str(self)!r})"
