# For coding agents: reading passes, guarded files are denied, and everything else asks you.
# After a change, run `signoff policy test coding-cases.yaml` and `signoff reload`.
roles:
  developers: [me]  # Names for `--as`, or Slack member ids.
operators: [me]  # In the web inbox, they see every decision and can pause.

policies:
  coding:
    # 1 approves, 3 asks, 4 asks with no Modify. A deny wins, and otherwise the highest tier.
    default_tier: 3
    approval: {role: developers, timeout: 9m}  # The hook gives up after 10m.
    # A command that is not understood might touch a guarded file, so it comes here.
    escalation: {role: developers, timeout: 9m}

    rules:
      - name: reads
        when: action.name == "read" || (action.name == "shell" && shell(action.arguments.command).read_only)
        tier: 1

      # To be asked about these files instead, put `tier: 4` in place of `deny`.
      - name: guarded-files
        deny: That file holds secrets, or settings that govern you. Ask the user to handle it.
        when: |
          action.name in ["read", "write", "shell"] && (action.name == "shell"
            ? (shell(action.arguments.command).reads + shell(action.arguments.command).writes)
                .map(p, metadata.?cwd.orValue("") + "/" + p)
            : action.arguments.paths + action.arguments.filter(k, k.matches("^(glob|include)"))
                .map(k, action.arguments[k]).flatten()
          ).exists(p,
            // Secrets
            p.matches(r"(?i)((^|[/*])\.env(rc|[.*_-][^/]*)|\.(env|pem|key|p12|pfx|jks|keystore|tfvars|tfstate(\.backup)?|dev\.vars)|/environ)$")
              && !p.matches(r"(?i)\.env\.(example|sample|template)$")
            || p.matches(r"(?i)(^|/)(\.(ssh|gnupg|aws|azure|kube)|\.config/(gcloud|gh)|etc/ssh|run/secrets)(/|$)")
            || p.matches(r"(?i)(^|/)(id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|npmrc|pypirc|pgpass|git-credentials|vault-token)|\.docker/config\.json|etc/shadow)$")
            || p.matches(r"(?i)(^|[/._])(credentials|secrets?|service.account[^/]*)\.(json|ya?ml|toml)$")
            // A search's filter that aims at them
            || p.matches(r"(?i)(^|/)\.en?[*?\[]|\*\.?env\*?$|[{,][*.]*(env|pem|key)\*?[,}]")
            // The agents' settings, hooks, sign-ins and MCP servers, and git's, which run programs
            || p.matches(r"(?i)(^|/)\.(claude|codex|gemini|cursor)($|/(.*\.\./)?([^/]*\.(json|toml)$|(hooks|policies|extensions)(/|$)|rules/[^/]*\.rules$))")
            || p.matches(r"(?i)(^|/)(\.claude\.json|\.?mcp\.json|\.gitconfig|\.(config/)?git/(config|hooks(/.*)?))$")
            || p.matches(r"(?i)/(etc|Application Support)/(claude-?code|codex|gemini-?cli|cursor)(/|$)")
            // Signoff's own. If you move them, change this line
            || p.matches(r"(?i)(^|/)(signoff\.ya?ml$|\.signoff(/|$))"))

      - name: own-approvals
        deny: Only the user runs signoff.
        when: |
          action.name == "shell" && shell(action.arguments.command).commands.exists(c,
            c.name == "signoff" || c.name.startsWith("python") && c.args.join(" ").matches("-m ?signoff( |$)"))

      # A search of the project passes, though it may print lines of a guarded file in there.
      - name: wide-reads
        description: It reads a place that may hold your keys.
        tier: 3
        when: |
          action.name in ["read", "shell"] && (action.name == "read" ? action.arguments.paths
            : shell(action.arguments.command).reads.map(p, p == "." ? metadata.?cwd.orValue(p) : p)
          ).exists(p,
            // A home folder, and the settings and histories at its top
            p.matches(r"(?i)^(~[^/]*|/root|/(home|Users)/[^/]+)(/Library|/\.[^/]+(/[^/]+)?)?$")
            || p.matches(r"(?i)^/(etc|home|Users|(proc|dev)(/.*)?)?$")
            // A folder above or beside this one, which could be any of those
            || p.matches(r"(^|/)\.\.(/[^.]*|/\.[^/]*)?$")
            || p.matches(r"(?i)(^|/)(\.config|\.docker|\.?secrets(/[^/]*\.txt|/[^/.]*)?)$"))

      - name: other-folder
        description: It runs in another folder than the agent's own.
        tier: 3
        when: |
          action.name == "shell" && action.arguments.exists(k, k.matches("dir|cwd")
            && !(action.arguments[k] in ["", metadata.?cwd.orValue("")]))
