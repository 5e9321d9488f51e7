# What `signoff demo --web` runs. An example's `each` gives one request for each entry.
roles:
  finance: [you, the demo]
  engineers: [you, the demo]
  clinicians: [you, the demo]
operators: [you]

policies:
  support:
    lookups:
      order: {when: action.name == "refund", call: "signoff.cli.demo_web:order"}
    rules:
      - {name: no-purge, when: action.name == "delete_customers", deny: Customer data is never deleted in bulk.}
      - {name: reads, when: action.name.startsWith("get_"), tier: 1}
      - {name: refund, when: action.name == "refund" && action.arguments.amount > 0, tier: 1}
      - name: large-refund
        when: action.name == "refund" && action.arguments.amount > 100
        tier: 3
        description: Finance looks at every refund of over 100.
      - {name: credit, when: action.name == "issue_credit", tier: 3, description: Store credit is money too.}
      - {name: outgoing, when: action.name == "send_email", tier: 3, description: A person reads each offer before a customer does.}
    checks:
      custom:
        - name: within-price
          require: action.name != "refund" || action.arguments.amount <= lookups.order.paid
          message: The refund is more than the customer paid.
    approval: {role: finance, timeout: 3h}
    grants: {up_to: 1h, uses: 50, same: [amount, reason]}
  payouts:
    rules:
      - {name: suppliers, when: action.name == "pay_invoices", tier: 3, quorum: 2, description: Two people check each payment run.}
    approval: {role: finance, timeout: 8h}
  engineering:
    rules:
      - {name: checks, when: 'action.name in ["read", "run_tests"]', tier: 1}
      - {name: billing-code, when: action.name == "write", tier: 3, description: Changes to billing code are reviewed.}
      - name: migration
        when: action.name == "run_migration"
        risk: {impact: high, reversibility: none}
        description: A dropped column cannot be brought back.
    approval: {role: engineers, timeout: 2h}
    escalation: {role: engineers, timeout: 50m}
  clinic:
    mask: [date_of_birth]
    rules:
      - {name: records, when: action.name == "share_record", risk: {sensitivity: phi}, description: Patient data leaves only with a clinician's consent.}
    approval: {role: clinicians, timeout: 24h}

examples:
  - request: {policy: support, agent: support-bot, action: {name: refund, arguments: {order: A-1017, amount: 18.5}}}
  - request: {policy: support, agent: cleanup-bot, goal: Free some disk space, action: {name: delete_customers, arguments: {inactive_for_days: 0}}}
  - approve: true
    request: {policy: support, agent: support-bot, action: {name: issue_credit, arguments: {order: A-0988, amount: 25, reason: Wrong colour sent}}}
  - deny: {reason: That discount ended in November., instead: Offer free shipping.}
    request: {policy: support, agent: support-bot, action: {name: send_email, arguments: {to: customer-2210@example.com, subject: 30% off your next order}}}

  - each: [{}, {part: tracking}]
    request: {policy: support, agent: support-bot, run: ticket-5521, action: {name: get_order, arguments: {order: A-1042}}}
  - request:
      policy: support
      agent: support-bot
      run: ticket-5521
      goal: The espresso machine in order A-1042 never arrived
      reasoning: The carrier has confirmed that the parcel is lost, and the customer wants no replacement.
      snapshot: {facts: {ticket: 5521, days_since_dispatch: 19}}
      action: {name: refund, arguments: {order: A-1042, amount: 640}}
      options: &refunds
        - name: refund
          description: Pay the customer back
          parameters:
            type: object
            properties:
              order: {type: string}
              amount: {type: number, minimum: 0, description: In euros}
              to: {enum: [original card, bank transfer], default: original card}
              notify_customer: {type: boolean, default: true}
            required: [order, amount]
        - name: send_replacement
          description: Ship the same goods again
          parameters: {type: object, properties: {order: {type: string}}, required: [order]}
  - request:
      policy: support
      agent: returns-bot
      goal: Refund the kettle in order A-1063
      action: {name: refund, arguments: {order: A-1063, amount: 890}}
      options: *refunds
  - each: [{order: A-1101}, {order: A-1104}, {order: A-1105}, {order: A-1109}, {order: A-1112}, {order: A-1118}]
    request:
      policy: support
      agent: delivery-bot
      goal: Make up for the delay at the northern depot
      action: {name: issue_credit, arguments: {amount: 10, reason: Late delivery}}
      options:
        - name: issue_credit
          description: Add store credit to the customer's account
          parameters:
            type: object
            properties: {order: {type: string}, amount: {type: number}, reason: {type: string}}
  - request:
      policy: support
      agent: support-bot
      goal: Keep a customer who has had two late orders
      action:
        name: send_email
        arguments:
          to: customer-2291@example.com
          subject: We are sorry, and shipping is on us
          body: |-
            Hello,

            Two of your orders were late this month, which is not good enough.
            Your next three will ship free, by express.

            The support team

  - approve: true
    request:
      policy: payouts
      agent: accounts-bot
      goal: Pay the invoices that are due this week
      action:
        name: pay_invoices
        arguments:
          currency: EUR
          invoices:
            - {invoice: INV-2041, for: Packaging, amount: 1840.5, due_in_days: 2}
            - {invoice: INV-2044, for: Freight, amount: 7215, due_in_days: 3}
            - {invoice: INV-2050, for: Warehouse rent, amount: 12400, due_in_days: 5}

  - request: {policy: engineering, agent: coding-agent, run: fix-rounding, action: {name: read, arguments: {paths: [billing/tax.py]}}}
  - request: {policy: engineering, agent: coding-agent, run: fix-rounding, action: {name: run_tests, arguments: {only: billing}}}
  - request:
      policy: engineering
      agent: coding-agent
      run: fix-rounding
      goal: Invoices are sometimes a cent short
      reasoning: round() goes to the nearest even digit, and the tax rules round half up.
      action:
        name: write
        arguments:
          paths: [billing/tax.py]
          diff: |
            --- a/billing/tax.py
            +++ b/billing/tax.py
            @@ -12,3 +12,4 @@
             def tax(net: Decimal, rate: Decimal) -> Decimal:
                 """In whole cents."""
            -    return round(net * rate, 2)
            +    exact = net * rate
            +    return exact.quantize(CENT, rounding=ROUND_HALF_UP)
  - request:
      policy: engineering
      agent: release-bot
      goal: Finish the move to the new address format
      action: {name: run_migration, arguments: {database: production, sql: ALTER TABLE orders DROP COLUMN legacy_address}}

  - request:
      policy: clinic
      agent: referral-bot
      goal: Refer patient P-7731 to cardiology
      action:
        name: share_record
        arguments: {patient: P-7731, date_of_birth: "1961-04-09", with: Cardiology, sections: [medication, latest ECG]}
