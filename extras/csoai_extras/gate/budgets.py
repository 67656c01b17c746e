"""Keep the accounts of budgets, exactly. The caller holds the account's lock, and rolls back if this raises."""

import time
from collections import defaultdict
from fractions import Fraction

from csoai_extras import require_extra
from csoai_extras.governance.decision import Charge

from .claims import Claim, OverBudget
from .tables import charges, row_key, totals

with require_extra("governance"):
    from sqlalchemy import Connection, bindparam, select

SECONDS = {"hour": 3600, "day": 86400}

_TOTAL = select(totals.c.spent).where(totals.c.budget == bindparam("key"))
_NEW_TOTAL, _SET_TOTAL = totals.insert(), totals.update().where(totals.c.budget == bindparam("key"))
_ADD_CHARGE = charges.insert()
_LAPSED = (charges.c.budget == bindparam("key")) & (charges.c.lapses <= bindparam("now"))
_LAPSED_AMOUNTS, _DROP_LAPSED = select(charges.c.amount).where(_LAPSED), charges.delete().where(_LAPSED)


def take(connection: Connection, claim: Claim) -> None:
    """Charge each of a call's budgets, or raise OverBudget."""
    now = time.time()
    for key, rules in _by_budget(claim).items():
        amount, seconds = Fraction(rules[0].amount), SECONDS.get(rules[0].per)
        stored = connection.scalar(_TOTAL, {"key": key})
        spent = Fraction(stored or 0)
        if seconds and (lapsed := connection.scalars(_LAPSED_AMOUNTS, {"key": key, "now": now}).all()):
            spent -= sum(map(Fraction, lapsed))
            connection.execute(_DROP_LAPSED, {"key": key, "now": now})
        for rule in rules:
            if amount < 0 or spent + amount > Fraction(rule.limit):
                raise OverBudget(rule)
        if stored is None:
            connection.execute(_NEW_TOTAL, {"budget": key, "spent": str(spent + amount)})
        else:
            connection.execute(_SET_TOTAL, {"key": key, "spent": str(spent + amount)})
        if seconds:
            row = {"budget": key, "lapses": now + seconds, "claim": claim.id, "amount": str(amount)}
            connection.execute(_ADD_CHARGE, row)


def give_back(connection: Connection, claim: Claim) -> None:
    for key, rules in _by_budget(claim).items():
        own = charges.delete().where(charges.c.budget == key, charges.c.claim == claim.id)
        if rules[0].per == "run" or connection.execute(own).rowcount:  # A charge that has lapsed is back already.
            spent = Fraction(connection.scalar(_TOTAL, {"key": key}) or 0) - Fraction(rules[0].amount)
            connection.execute(_SET_TOTAL, {"key": key, "spent": str(spent)})


def _by_budget(claim: Claim) -> dict[str, list[Charge]]:
    """Two rules may set different limits on one budget. Both must hold, and the call is charged once."""
    grouped = defaultdict(list)
    for charge in claim.charges:
        run = claim.run if charge.per == "run" else ""
        grouped[row_key(claim.account, charge.budget, charge.per, run)].append(charge)
    return grouped
