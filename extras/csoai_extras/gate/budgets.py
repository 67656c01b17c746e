"""Keep the accounts of budgets, exactly. The caller holds the account's lock, and rolls back if this raises."""

import time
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
    for charge in claim.charges:
        key, amount, seconds = _key(claim, charge), Fraction(charge.amount), SECONDS.get(charge.per)
        stored = connection.scalar(_TOTAL, {"key": key})
        spent = Fraction(stored or 0)
        if seconds and (lapsed := connection.scalars(_LAPSED_AMOUNTS, {"key": key, "now": now}).all()):
            spent -= sum(map(Fraction, lapsed))
            connection.execute(_DROP_LAPSED, {"key": key, "now": now})
        if spent + amount > Fraction(charge.limit):  # The policy has already refused a negative amount.
            raise OverBudget(charge)
        if stored is None:
            connection.execute(_NEW_TOTAL, {"budget": key, "spent": str(spent + amount)})
        else:
            connection.execute(_SET_TOTAL, {"key": key, "spent": str(spent + amount)})
        if seconds:
            row = {"budget": key, "lapses": now + seconds, "claim": claim.id, "amount": str(amount)}
            connection.execute(_ADD_CHARGE, row)


def give_back(connection: Connection, claim: Claim) -> None:
    for charge in claim.charges:
        key = _key(claim, charge)
        own = charges.delete().where(charges.c.budget == key, charges.c.claim == claim.id)
        if charge.per == "run" or connection.execute(own).rowcount:  # A charge that has lapsed is back already.
            spent = Fraction(connection.scalar(_TOTAL, {"key": key}) or 0) - Fraction(charge.amount)
            connection.execute(_SET_TOTAL, {"key": key, "spent": str(spent)})


def _key(claim: Claim, charge: Charge) -> str:
    return row_key(claim.account, charge.budget, charge.per, claim.run if charge.per == "run" else "")
