# Who may answer: names for `--as`, e-mail addresses, Slack ids (U…, S…) or group:NAME.
roles:
  finance: [me]
  directors: [me]
operators: [me]  # In the web inbox, they see every decision and can pause.

policies:
  refunds:
    # Picks when a request brings options and no action:
    # llm, first, random, {priority: [a, b]} or package.module:attr.
    chooser: llm
    instructions: Offer store credit when the order is more than 90 days old.

    # 1 approves, 2 approves and posts a notice, 3 asks, 4 escalates.
    # Every matching rule applies: a deny wins, and otherwise the highest tier.
    default_tier: 3
    rules:
      - name: no-purge
        when: action.name == "delete_all"
        deny: Customer data is never deleted in bulk.
      - name: small-refund
        when: action.name == "refund" && action.arguments.amount > 0
        risk: {impact: low, reversibility: full}
      - name: large-refund
        when: action.name == "refund" && action.arguments.amount > 100
        tier: 3
      - name: huge-refund
        when: action.name == "refund" && action.arguments.amount > 10000
        tier: 4

    approval:
      # channel: C0123456789   # where the card goes; invite the app to it
      role: finance
      timeout: 15m
    escalation:
      role: directors
      timeout: 1h
