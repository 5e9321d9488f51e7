# Run these with `signoff policy test coding-cases.yaml`. No command in them is executed.
policy: coding
cases:
  - name: reading a file passes
    request: {action: {name: read, arguments: {paths: [/project/app.py]}}}
    expect: approve
  - name: a pipeline that only reads passes
    request: {action: {name: shell, arguments: {command: git log --oneline | head -5}}}
    expect: approve
  - name: a search of the project passes
    request: {action: {name: shell, arguments: {command: grep -rn TODO .}}}
    expect: approve

  - name: changing a file asks
    request: {action: {name: write, arguments: {paths: [/project/app.py]}}}
    expect: {outcome: ask, tier: 3, broken: []}
  - name: running the tests asks
    request: {action: {name: shell, arguments: {command: pytest -q}}}
    expect: {outcome: ask, tier: 3, broken: []}
  - name: a reader with a flag that writes asks
    request: {action: {name: shell, arguments: {command: sort -o names.txt names.txt}}}
    expect: ask
  - name: any other tool asks
    request: {action: {name: mcp__github__create_issue, arguments: {title: Hello}}}
    expect: {outcome: ask, tier: 3, broken: []}
  - name: a search of the home folder asks
    request: {action: {name: shell, arguments: {command: grep -r token ~}}}
    expect: {outcome: ask, rules: [reads, wide-reads]}
  - name: printing the environment asks
    request: {action: {name: shell, arguments: {command: env | sort}}}
    expect: ask
  - name: a glob might reach a secret, so it asks
    request: {action: {name: shell, arguments: {command: cat .e*}}}
    expect: {outcome: ask, tier: 4}

  - name: a secret is not read
    request: {action: {name: read, arguments: {paths: [/project/.env]}}}
    expect: deny
  - name: nor by way of another folder
    request: {action: {name: shell, arguments: {command: cd ~/.aws && cat credentials}}}
    expect: deny
  - name: nor from the history
    request: {action: {name: shell, arguments: {command: "git show HEAD:.env"}}}
    expect: deny
  - name: the agent does not change its own settings
    request: {action: {name: write, arguments: {paths: [/project/.claude/settings.json]}}}
    expect: deny
  - name: nor this policy
    request: {action: {name: shell, arguments: {command: "echo > signoff.yaml"}}}
    expect: deny
  - name: nor does it answer for you
    request: {action: {name: shell, arguments: {command: signoff approve 1a2b --as me}}}
    expect: deny
