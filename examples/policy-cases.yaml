# Cases for the configuration that `signoff init` writes:
#   signoff policy test examples/policy-cases.yaml --config signoff.yaml
policy: refunds
cases:
  - name: a refund of exactly 100 goes through
    request:
      action: {name: refund, arguments: {order: A-1042, amount: 100}}
    expect: {outcome: approve, tier: 1, rules: [small-refund]}

  - name: one cent more asks finance
    request:
      action: {name: refund, arguments: {order: A-1042, amount: 100.01}}
    expect: {outcome: ask, tier: 3, rules: [small-refund, large-refund], roles: [finance]}

  - name: a huge refund goes to the directors
    request:
      action: {name: refund, arguments: {order: A-1042, amount: 25000}}
    expect: {outcome: ask, tier: 4, roles: [directors]}

  - name: a negative refund is not a small one
    request:
      action: {name: refund, arguments: {order: A-1042, amount: -5}}
    expect: {outcome: ask, rules: []}

  - name: a refund without an amount escalates
    request:
      action: {name: refund, arguments: {order: A-1042}}
    expect: {outcome: ask, tier: 4, broken: [small-refund, large-refund, huge-refund]}

  - name: nothing is ever purged
    request:
      action: {name: delete_all}
    expect: deny

  - name: the model is not even offered a purge
    request:
      options: [{name: delete_all}]
    expect: abstain

  - name: an action that was not on offer fails
    request:
      options: [{name: refund}]
      action: {name: wire_money}
    expect: fail
