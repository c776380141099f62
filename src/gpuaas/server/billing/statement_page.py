"""A statement as one page of HTML that prints well and loads nothing."""

from datetime import date
from decimal import Decimal
from html import escape

from starlette.responses import HTMLResponse

from gpuaas.wire.billing import Statement, StatementLine

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; sandbox allow-modals"
_STYLE = """
@page { margin: 18mm }
body { font: 11pt/1.45 system-ui, sans-serif; color: #111; max-width: 52em; margin: 2em auto; padding: 0 1em }
header { display: flex; justify-content: space-between; gap: 2em }
h1 { font-size: 20pt; margin: 0 }
address { font-style: normal; white-space: pre-line; text-align: right }
table { width: 100%; border-collapse: collapse; margin: 2em 0 }
th, td { text-align: left; vertical-align: top; padding: .35em .6em; border-bottom: 1px solid #ddd }
td:nth-child(2), td:nth-child(3) { overflow-wrap: anywhere }
td:first-child { white-space: nowrap }
tr { break-inside: avoid }
tr > :last-child { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
thead th { border-bottom: 2px solid #111 }
.sum th, .sum td { font-weight: 600 }
small { color: #555 }
"""


def render(statement: Statement) -> HTMLResponse:
    month = f"{date.fromisoformat(f'{statement.month}-01'):%B %Y}"
    amounts = (statement.opening_balance, *(line.amount for line in statement.lines))
    places = 2 if all(amount == round(amount, 2) for amount in amounts) else 6

    def money(amount: Decimal) -> str:
        return f"{amount:,.{places}f}".replace("-", "\N{MINUS SIGN}")

    def row(line: StatementLine) -> str:
        cells = (line.date or month, line.description, line.project or "", money(line.amount))
        return f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"

    def total(name: str, amount: Decimal) -> str:
        return f'<tr class="sum"><th colspan="3" scope="row">{name}</th><td>{money(amount)}</td></tr>'

    owed = total("Amount owed", -statement.closing_balance) if statement.closing_balance < 0 else ""
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Statement {statement.month}, {escape(statement.org_name)}</title>
<style>{_STYLE}</style>
<header>
<div><h1>Statement for {month}</h1><p><b>{escape(statement.org_name)}</b><br><small>{statement.org_id}</small></p></div>
<address>{escape(statement.issuer)}</address>
</header>
<table>
<thead><tr><th>Date</th><th>Description</th><th>Project</th><th>{statement.currency}</th></tr></thead>
<tbody>
{total("Opening balance", statement.opening_balance)}
{"".join(map(row, statement.lines))}
{total("Total for the month", statement.total)}
{total("Closing balance", statement.closing_balance)}
{owed}
</tbody>
</table>
<small>Statement {statement.id}, closed on {statement.closed_at:%Y-%m-%d}. Dates are in UTC, and amounts are exact.
Later corrections appear on later statements. This is not a tax invoice.</small>
</html>"""
    return HTMLResponse(
        page, headers={"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"}
    )
