# Replace this with your own. As it stands, everything is asked of `me`.
roles:
  approvers: [me]
policies:
  default:
    chooser: llm
    approval: {role: approvers, timeout: 15m}
