"""Writes double-charge.json: an on-call agent tracks down why a shop charged some customers twice.

The conversation is scripted. No model took part, and the shop, its logs and its orders are made up. It is one request
body in Anthropic's format, with no usage.

    python examples/write_double_charge.py
"""

import json
import random
from pathlib import Path

rng = random.Random(7)

SYSTEM = """\
You are the on-call engineering agent for an online shop. You work in the `checkout` repository and can read production
logs and a replica of the orders database.

Rules
- Establish the cause from evidence before you change anything, and say which evidence you relied on.
- Queries run on a read-only replica. Never put card numbers, addresses or names in your replies.
- Money moves only with the operator's explicit approval. State the number of orders and the total first.
- Keep changes small. Every fix needs a test that fails without it. Run the whole suite before a pull request.
- Follow the runbooks. If a runbook and the operator disagree, point it out and ask.
- Be brief. Give ids, paths and figures exactly.
"""

TOOLS = {
    "search_logs": ("Search production logs. Returns matching lines, oldest first.", "service", "query", "since"),
    "run_sql": ("Run a read-only query on the orders replica. Returns the rows as JSON.", "sql"),
    "search_runbooks": ("Search the runbooks and the gateway's manual. Returns the best passages.", "query"),
    "read_file": ("Read a file of the repository, with line numbers.", "path"),
    "edit_file": ("Replace one exact passage of a file.", "path", "old", "new"),
    "run_command": ("Run a shell command in the repository and return its output.", "command"),
    "issue_refunds": ("Refund charges through the gateway. This moves money.", "charge_ids", "reason"),
    "open_pull_request": ("Open a pull request from the working branch.", "title", "body"),
    "page_team": ("Page another team's on-call engineer. Use it only for an outage in their service.", "team", "text"),
    "rollback_deploy": ("Roll a service back to an earlier release, once the operator agrees.", "service", "release"),
}

CLIENT = '''\
"""The payment gateway's client."""

import time
import uuid

import httpx

from checkout.settings import GATEWAY_TIMEOUT, GATEWAY_URL

ATTEMPTS = 3


class GatewayError(Exception):
    pass


def charge(order, client: httpx.Client):
    """Charge an order's card, trying again after a timeout."""
    for attempt in range(ATTEMPTS):
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        body = {"amount": order.total_cents, "currency": order.currency, "source": order.card_token}
        try:
            response = client.post(f"{GATEWAY_URL}/charges", json=body, headers=headers, timeout=GATEWAY_TIMEOUT)
        except httpx.TimeoutException:
            time.sleep(0.2 * 2**attempt)
            continue
        if response.status_code == 402:
            return order.decline(response.json()["decline_code"])
        response.raise_for_status()
        return order.paid(response.json()["id"])
    raise GatewayError(f"no answer for order {order.id} after {ATTEMPTS} attempts")
'''

TEST = """\
def test_a_retry_after_a_timeout_charges_once(order, gateway):
    gateway.time_out_after_charging(times=1)
    charge(order, gateway.client)
    assert len(gateway.charges) == 1


"""

PASSAGES = {
    "Gateway manual: idempotency": "Send an Idempotency-Key header with every POST. A request that repeats a key "
    "within 24 hours returns the first result and moves no money. A timeout does not mean that the charge failed: "
    "the gateway may have finished it after the client gave up. Derive the key from your own order id, and never make "
    "a new one for a retry. A key that is reused with a different amount is refused with status 409.",
    "Runbook: duplicate charges": "First stop new duplicates, then repay. Keep the charge that the order records and "
    "refund the others, with the reason `duplicate`. A refund of more than 500.00 needs approval from finance. Do not "
    "refund a charge that is under dispute, since the bank would return the money a second time. Afterwards compare "
    "the gateway's settlement report with the orders table, and send support the list of orders.",
    "Runbook: gateway latency": "The gateway answers within a second at the median, and in 4 to 6 seconds at the 99th "
    "percentile during card-network peaks. Keep the client's timeout at 10 seconds or more. Page the payments team "
    "only if more than 5% of charges fail for ten minutes together.",
}

ORDERS = [(f"ord_{48100 + 37 * n + rng.randrange(30)}", rng.randrange(1900, 24000)) for n in range(23)]
ORDERS[11] = ORDERS[11][0], 68450
LARGE, DISPUTED = ORDERS[11][0], ORDERS[4][0]
CHARGES = {order: [f"ch_{rng.getrandbits(40):010x}" for _ in range(2)] for order, _ in ORDERS}
REFUNDED = [(order, cents) for order, cents in ORDERS if order not in (LARGE, DISPUTED)]
REFUND = f"{sum(cents for _, cents in REFUNDED) / 100:,.2f}"


def log(lines, hour, timeouts):
    out, late = [], iter(ORDERS)
    for line in range(lines):
        at = f"2027-01-12T{hour}:{line * 59 // lines:02}:{rng.randrange(60):02}Z"
        if timeouts and line % (lines // timeouts) == 3:
            out.append(f"{at} ERROR gateway timeout order={next(late)[0]} attempt=1 after=2000ms, retrying")
        else:
            order, took = rng.randrange(47000, 48099), rng.randrange(180, 1900)
            out.append(f"{at} INFO POST /charges order=ord_{order} status=200 took={took}ms pod=checkout-{line % 4}")
    return "\n".join(out)


def rows(make, orders=ORDERS):
    return json.dumps([make(order, cents) for order, cents in orders])


def pytest_run(failing, modules=("cart", "coupons", "gateway", "orders", "receipts", "shipping", "stock", "tax")):
    cases = ["empty", "one_item", "rounding", "other_currency", "expired", "declined", "partial", "twice", "limit"]
    cases += [f"{case}_as_guest" for case in cases]
    out = [f"tests/test_{module}.py::test_{module}_{case} PASSED" for module in modules for case in cases]
    retry = "tests/test_gateway.py::test_a_retry_after_a_timeout_charges_once"
    if failing:
        return "\n".join([*out, f"{retry} FAILED", "E   assert 2 == 1", f"1 failed, {len(out)} passed in 3.41s"])
    return "\n".join([*out, f"{retry} PASSED", f"{len(out) + 1} passed in 19.08s"])


def numbered(text):
    return "\n".join(f"{number:4}  {line}" for number, line in enumerate(text.splitlines(), 1))


def passages(*titles):
    return [
        {
            "type": "search_result",
            "source": "runbooks/" + title.partition(": ")[2].replace(" ", "-"),
            "title": title,
            "content": [{"type": "text", "text": PASSAGES[title]}],
        }
        for title in titles
    ]


messages = []


def user(text):
    messages.append({"role": "user", "content": text})


def say(text):
    messages.append({"role": "assistant", "content": text})


def call(text, tool, result, **arguments):
    id = f"toolu_{len(messages):03}"
    said = [{"type": "text", "text": text}] if text else []
    messages.append(
        {"role": "assistant", "content": [*said, {"type": "tool_use", "id": id, "name": tool, "input": arguments}]}
    )
    user([{"type": "tool_result", "tool_use_id": id, "content": result}])


def find_the_cause():
    user("Support has nine tickets from customers who were charged twice this morning. Find out why. No rollback.")
    call(
        "I'll start with this morning's charges.",
        "search_logs",
        log(168, "09", 14),
        service="checkout",
        query="/charges",
        since="09:00",
    )
    call(
        "Some charges time out and are tried again. I'll see which orders have two.",
        "run_sql",
        rows(
            lambda order, cents: {"order_id": order, "total_cents": cents, "charges": CHARGES[order], "currency": "EUR"}
        ),
        sql="select order_id, total_cents, array_agg(id), currency from charges group by 1, 2, 4 having count(*) > 1",
    )
    call(
        "23 orders have two. Was it happening earlier?",
        "search_logs",
        log(70, "07", 0),
        service="checkout",
        query="/charges",
        since="07:00",
    )
    call(
        "There were no timeouts at seven, so something changed.",
        "run_command",
        "e41c9a7 08:42 Lower the gateway timeout to speed up checkout\n-GATEWAY_TIMEOUT = 15.0\n+GATEWAY_TIMEOUT = 2.0",
        command="git log -p --since=yesterday --format='%h %ad %s' -- checkout/settings.py",
    )
    call(
        "That explains the timeouts, but a retry should be safe.",
        "read_file",
        numbered(CLIENT),
        path="checkout/gateway.py",
    )
    call("", "search_runbooks", passages(*PASSAGES), query="gateway idempotency key, timeout, duplicate charge")
    call(
        "I'll confirm that each pair used two keys.",
        "run_sql",
        rows(lambda order, _: {"order_id": order, "keys": [f"{rng.getrandbits(128):032x}" for _ in range(2)]}),
        sql="select order_id, array_agg(idempotency_key) keys from charges group by 1 having count(*) > 1",
    )
    say(
        "Commit e41c9a7 cut GATEWAY_TIMEOUT from 15 to 2 seconds at 08:42, and checkout/gateway.py line 20 makes a new "
        "idempotency key for each attempt. A slow charge succeeds, we time out, and the retry charges again. 23 orders "
        "are affected.\n\n1. Restore the timeout only.\n2. Derive the key from the order id, and set the timeout to 10 "
        "seconds as the runbook asks.\n\nWhich do you want?"
    )


def fix_it():
    user("Option 2. Write the test first, and don't add any dependencies.")
    anchor = "def test_gateway_declined("
    call("", "edit_file", "Edited tests/test_gateway.py.", path="tests/test_gateway.py", old=anchor, new=TEST + anchor)
    call("", "run_command", pytest_run(True, ["gateway"]), command="pytest -v tests/test_gateway.py")
    call(
        "It fails as it should, with two charges.",
        "edit_file",
        "Edited checkout/gateway.py.",
        path="checkout/gateway.py",
        old="str(uuid.uuid4())",
        new='f"charge-{order.id}-{order.payment_attempt}"',
    )
    call("", "edit_file", "Edited checkout/settings.py.", path="checkout/settings.py", old="= 2.0", new="= 10.0")
    call("", "run_command", pytest_run(False), command="pytest -v")
    call(
        "",
        "open_pull_request",
        "Opened pull request 2231.",
        title="Keep one idempotency key across retries of a charge",
        body="A retry after a timeout made a new key, and so a second charge. The timeout goes back up, to 10 seconds.",
    )
    say("Pull request 2231 is open, and all 145 tests pass.")
    user("Merged and deployed at 11:00. Check that it has stopped, then work out the refunds.")
    call("", "search_logs", log(130, "11", 0), service="checkout", query="/charges", since="11:00")
    call(
        "No timeouts from checkout. The subscription worker shares the client.",
        "search_logs",
        log(24, "11", 0),
        service="renewals",
        query="/charges",
        since="11:00",
    )


def repay():
    call(
        "It has stopped. The runbook says to leave disputed charges alone, so I'll check for those.",
        "run_sql",
        rows(
            lambda order, cents: (
                {"order_id": order, "duplicate": CHARGES[order][0], "cents": cents}
                | {"settled": True, "disputed": order == DISPUTED}
            )
        ),
        sql="select order_id, id duplicate, cents, settled, disputed from charges where not recorded_on_order",
    )
    say(
        f"I can refund {len(REFUNDED)} duplicates, {REFUND} EUR in all. {DISPUTED} is under dispute and must be left "
        f"alone. {LARGE} is 684.50 EUR, which needs approval from finance. Shall I refund the {len(REFUNDED)}?"
    )
    user(f"Yes, refund those. I'll take {LARGE} to finance myself.")
    call(
        "",
        "issue_refunds",
        rows(
            lambda order, cents: {
                "charge": CHARGES[order][0],
                "refund": f"re_{rng.getrandbits(40):010x}",
                "cents": cents,
            },
            REFUNDED,
        ),
        charge_ids=" ".join(CHARGES[order][0] for order, _ in REFUNDED),
        reason="duplicate",
    )
    call(
        "Last, the comparison with the settlement report.",
        "run_sql",
        rows(lambda order, cents: {"order_id": order, "overpaid_cents": cents * (order in (LARGE, DISPUTED))}),
        sql="select order_id, settled_cents - total_cents overpaid_cents from settlement join orders using (order_id)",
    )
    say(f"Refunded {len(REFUNDED)} orders, {REFUND} EUR. Only {DISPUTED} and {LARGE} are still overpaid.")
    user("Thanks. Write three sentences for support to send to the customers.")
    say(
        "On 12 January a fault on our side charged your card twice for one order. We have fixed it and refunded the "
        "second charge, which should reach you within five working days. We are sorry for the trouble."
    )
    user("Good. Remind me what is left for me to do, and why we didn't only restore the timeout?")


def request():
    find_the_cause()
    fix_it()
    repay()
    tools = [
        {
            "name": name,
            "description": description,
            "input_schema": {
                "type": "object",
                "properties": {key: {"type": "string"} for key in keys},
                "required": keys,
            },
        }
        for name, (description, *keys) in TOOLS.items()
    ]
    return {"model": "claude-sonnet-4-5", "max_tokens": 2048, "system": SYSTEM, "tools": tools, "messages": messages}


if __name__ == "__main__":
    Path(__file__).with_name("double-charge.json").write_bytes(json.dumps(request(), indent=1).encode() + b"\n")
