# `signoff demo` fills in the chooser, the Slack channel and the approver.
policies:
  support:
    instructions: Refund what the customer paid for goods that were broken or never arrived.
    rules:
      - {name: no-purge, when: 'action.name == "delete_customers"', deny: Customer data is never deleted in bulk.}
      - {name: goodwill, when: 'action.name == "apologise"', tier: 1}
      - {name: refund, when: 'action.name == "refund" && action.arguments.amount > 0', risk: {impact: low, reversibility: full}}
      - {name: large-refund, when: 'action.name == "refund" && action.arguments.amount > 100', tier: 3}
    approval: {role: approvers, timeout: 10m}
  deploys:
    rules:
      - {name: production, when: 'action.arguments.environment == "production"', risk: {impact: high}}
    approval: {role: approvers, timeout: 3s}

examples:
  - title: A small refund, which the rules approve
    request:
      policy: support
      agent: support-bot
      goal: The mug in order A-1017 arrived cracked
      options:
        - name: refund
          description: Pay the customer back
          parameters:
            type: object
            properties: {order: {enum: [A-1017]}, amount: {type: number, default: 18.5}}
            required: [order, amount]
        - {name: apologise, description: Send an apology and nothing else}
      snapshot: {facts: {order: A-1017, paid: 18.5, photo_shows_damage: true}}
  - title: A bulk deletion, which a rule denies
    request:
      policy: support
      agent: cleanup-bot
      goal: Free some disk space
      action: {name: delete_customers, arguments: {inactive_for_days: 0}}
  - title: A large refund, which needs a person
    request:
      policy: support
      agent: support-bot
      goal: The espresso machine in order A-1042 never arrived
      action: {name: refund, arguments: {order: A-1042, amount: 640}}
      reasoning: The carrier has confirmed that the parcel is lost.
      snapshot: {facts: {order: A-1042, paid: 640, carrier_status: lost}}
  - title: A deploy that nobody answers, which expires after three seconds
    unanswered: true
    request:
      policy: deploys
      agent: release-bot
      goal: Ship the new checkout page
      action: {name: deploy, arguments: {service: checkout, environment: production}}
