"""What is known of each program, as GNU has it. `flags` explains how the lists are written.

A flag that is left out is never read-only, so leaving one out is safe and adding one needs care.
"""

_DIGITS = "-0123456789"
_SUMS = "-btz --tag"
_GREP = f"""{_DIGITS} -EFGPiyvwxclLoqsbHhnTZzaIrRU -ABCm= -e=e -f=f --regexp=e --file=f --include=g
    --exclude= --exclude-dir= --color=? --colour=? --context=? --after-context= --before-context=
    --max-count= --binary-files= --recursive --line-number --ignore-case --invert-match --count
    --word-regexp --fixed-strings --extended-regexp --perl-regexp --only-matching --quiet --null
    --files-with-matches --files-without-match --no-filename --with-filename --no-messages
    --line-buffered --line-regexp --text --version"""
_COPY = "-t=d --target-directory=d -fivnT --force --verbose --no-clobber"

# By name: what its operands are, and its flags. No flag of these programs runs another.
PLAIN = {
    "basename": ("text", "-az -s="),
    "dirname": ("text", "-z"),
    "id": ("text", "-ugGnr"),
    "nproc": ("text", "--all"),
    "pwd": ("text", "-LP"),
    "seq": ("text", "-w -sf="),
    "sleep": ("text", ""),
    "tr": ("text", "-cCdst"),
    "type": ("text", "-aptP"),
    "uname": ("text", "-asnrvmpio"),
    "which": ("text", "-as"),
    "whoami": ("text", ""),
    "date": ("format", "-uR -I=? -d= -r=r --utc --date= --iso-8601=?"),
    "hostname": ("format", "-s"),
    "df": ("names", "-hHikPTal"),
    "du": ("names", "-abchkmsxL -d= --max-depth= --exclude= --summarize --human-readable"),
    "ls": (
        "names",
        """-1aAbBcCdfFgGhHiklLmnNopqQrRsStuUvxX -I= --all --almost-all --color=? --recursive
        --human-readable --group-directories-first --sort= --time-style= --full-time --ignore=""",
    ),
    "readlink": ("names", "-efmn"),
    "realpath": ("names", "-emsq --relative-to="),
    "stat": ("names", "-Lft -c= --format= --printf="),
    "base64": ("reads", "-d -w= --decode"),
    "cat": ("reads", "-AbeEnstTuv --number --show-all"),
    "cksum": ("reads", ""),
    "cmp": ("reads", "-bls -n="),
    "column": ("reads", "-tx -sc="),
    "comm": ("reads", "-123"),
    "cut": ("reads", "-sz -bcdf= --delimiter= --fields= --characters= --complement"),
    "diff": ("reads", "-abBciNpqrsuwy -CUWx= --brief --recursive --unified=? --color=? --exclude="),
    "file": ("reads", "-bhiL --brief --mime --mime-type"),
    "fold": ("reads", "-bs -w="),
    "head": ("reads", f"{_DIGITS} -qvz -nc= --lines= --bytes="),
    "hexdump": ("reads", "-bcCdovx -ns="),
    "md5sum": ("reads", _SUMS),
    "nl": ("reads", "-p -bdfhilnsvw="),
    "od": ("reads", "-abcdovx -AjNt="),
    "paste": ("reads", "-sz -d="),
    "rev": ("reads", ""),
    "sha1sum": ("reads", _SUMS),
    "sha256sum": ("reads", _SUMS),
    "sha512sum": ("reads", _SUMS),
    "shasum": ("reads", "-bt -a="),
    "tac": ("reads", "-br -s="),
    "tail": ("reads", f"{_DIGITS} -fFqvz -nc= --lines= --bytes="),
    "wc": ("reads", "-clLmw --lines --words --bytes --chars"),
    "tree": ("names", "-adfiFhpsC -LIP= -o=w --dirsfirst --noreport --gitignore --prune"),
    "egrep": ("search", _GREP),
    "fgrep": ("search", _GREP),
    "grep": ("search", _GREP),
    "jq": ("jq", "-acCejMnrRsS --raw-output --compact-output --slurp --sort-keys --tab"),
    "uniq": ("in-out", "-cdDiuz -fsw= --count --repeated --unique --ignore-case"),
    "xxd": ("in-out", "-r -p -i -u -b -cgls="),
    "chgrp": ("mode", "-Rfhv --recursive"),
    "chmod": ("mode", "-Rfv --recursive"),
    "chown": ("mode", "-Rfhv --recursive"),
    "cp": ("copy", f"{_COPY} -adLpPrRu --recursive --archive --preserve=?"),
    "ln": ("move", f"{_COPY} -sr --symbolic"),  # The target can be written through the link.
    "mv": ("move", f"{_COPY} -u"),
    "dd": ("dd", ""),
    "mkdir": ("writes", "-pv -m= --parents"),
    "rm": ("writes", "-dfiIrRv --force --recursive --verbose --dir --no-preserve-root"),
    "rmdir": ("writes", "-v"),
    "shred": ("writes", "-fuvz -n="),
    "tee": ("writes", "-ai --append"),
    "touch": ("writes", "-acmh -dt= -r=r"),
    "truncate": ("writes", "-c -s= --size="),
    "unlink": ("writes", ""),
}

SWAYED = "base64 cp date file hostname ln mv tree"
"""Those of the above where a flag that is not listed can change what is written."""

_AWK = ("awk", "-Fv=")
# These have flags or scripts that run other programs, so nothing is concluded past an unknown one.
POTENT = {
    "awk": _AWK,
    "gawk": _AWK,
    "mawk": _AWK,
    "nawk": _AWK,
    "rg": (
        "search",
        """-.0abcFHiIlLnNopPqsSuUvwx -ABCdjmMrtT= -e=e -f=f -g=g --regexp=e --file=f --glob=g
        --iglob=g --type= --type-not= --context= --after-context= --before-context= --max-count=
        --max-depth= --max-columns= --color= --sort= --replace= --files --hidden --no-ignore --json
        --line-number --no-line-number --ignore-case --smart-case --case-sensitive --fixed-strings
        --word-regexp --invert-match --count --count-matches --files-with-matches --only-matching
        --files-without-match --heading --no-heading --with-filename --no-filename --multiline
        --pcre2 --column --vimgrep --follow --no-messages --quiet --stats --null --text
        --no-ignore-vcs --max-filesize= --trim --version""",
    ),
    "sed": (
        "sed",
        """-nErsuz -e=e -i=? --expression=e --in-place=? --quiet --silent --regexp-extended
        --separate --null-data""",
    ),
    "sort": (
        "reads",
        """-bcCdfghiMmnRrsuVz -kt= -o=w --output=w --key= --field-separator= --reverse --unique
        --numeric-sort --human-numeric-sort --version-sort --ignore-case --stable""",
    ),
}

_DIFF = """-pusbwzR -UMC=? -SG= --patch --no-patch --stat=? --numstat --shortstat --summary --raw
    --name-only --name-status --unified=? --color=? --no-color --word-diff=? --color-words=? --check
    --diff-filter= --ignore-all-space --ignore-space-change --no-ext-diff --no-textconv --relative=?
    --find-renames=? --no-renames"""
_LOG = f"""{_DIFF} {_DIGITS} -i -n= -L=r --oneline --graph --all --decorate=? --no-decorate --follow
    --pretty=? --format=? --abbrev-commit --date= --since= --until= --after= --before= --author=
    --grep= --max-count= --skip= --reverse --merges --no-merges --first-parent --left-right
    --branches=? --remotes=? --tags=? --not"""
_REFS = "--list --sort= --contains=? --merged=? --no-merged=? --points-at= --color=? --no-color"
GIT_FRONT = "-P -C=d --no-pager --no-optional-locks --version"
# By subcommand: what its operands are, and its flags. A `list` takes operands only with --list.
GIT = {
    "blame": ("reads", "-eflnpstw -MC=? -L= --porcelain --line-porcelain --date="),
    "branch": ("list", f"{_REFS} -arv --all --remotes --verbose --show-current"),
    "cat-file": ("reads", "-epst"),
    "check-ignore": ("text", "-qv"),
    "config user.email": ("list", ""),
    "config user.name": ("list", ""),
    "describe": ("text", "--tags --all --always --long --abbrev=?"),
    "diff": ("reads", f"{_DIFF} --cached --staged --no-index --merge-base --quiet --exit-code"),
    "diff-tree": ("reads", f"{_DIFF} -r --no-commit-id"),
    "grep": ("search", "-EFGPiIvwclLoqhHnpW -ABC= -e=e -f=f --cached --line-number --name-only"),
    "log": ("reads", _LOG),
    "ls-files": ("text", "-cdimostz --cached --modified --others --ignored --exclude-standard"),
    "ls-tree": ("text", "-dlrtz --name-only --full-tree"),
    "merge-base": ("text", "--all --is-ancestor"),
    "reflog": ("list", f"{_DIGITS} -n= --oneline --date="),
    "reflog show": ("reads", _LOG),
    "remote": ("list", "-v --verbose"),
    "remote get-url": ("text", "--all --push"),
    "rev-list": ("text", "-n= --count --all --left-right --max-count="),
    "rev-parse": (
        "text",
        "-q --abbrev-ref=? --short=? --verify --show-toplevel --git-dir --is-inside-work-tree",
    ),
    "shortlog": ("text", "-ens --all --no-merges --since="),
    "show": ("reads", _LOG),
    "show-ref": ("text", "--heads --tags"),
    "stash list": ("text", ""),
    "stash show": ("reads", _DIFF),
    "status": ("text", "-bsz -u=? --short --branch --porcelain=? --untracked-files=? --ignored=?"),
    "tag": ("list", f"{_REFS} -l -n=?"),
    "worktree list": ("text", "-v --porcelain"),
}
GIT_CHANGES = """add am apply branch checkout cherry-pick clean clone commit fetch init merge mv
    pull push rebase reflog remote reset restore revert rm stash switch tag worktree"""
"""Any other subcommand may be an alias, or run a command, as `bisect` does."""

# By name: its flags, and how many operands stand before the command that it runs.
WRAPPERS = {
    "builtin": ("", 0),
    "bundle exec": ("", 0),
    "busybox": ("", 0),
    "command": ("-pvV", 0),
    "doas": ("-n -u=", 0),
    "env": ("-i -u= -C=d --ignore-environment --unset= --chdir=d", 0),
    "exec": ("", 0),
    "ionice": ("-t -cn=", 0),
    "nice": (f"{_DIGITS} -n= --adjustment=", 0),
    "nohup": ("", 0),
    "pnpm exec": ("", 0),
    "poetry run": ("", 0),
    "setsid": ("-fw", 0),
    "stdbuf": ("-ioe=", 0),
    "sudo": ("-EHnkS -ug= -D=d --user= --group= --chdir=d --preserve-env=? --non-interactive", 0),
    "time": ("-pv -f= -o=w --output=w", 0),
    "timeout": ("-v -ks= --kill-after= --signal= --foreground --preserve-status", 1),
    "uv run": (
        "-q --frozen --locked --no-sync --all-extras --extra= --group= --with= --python=",
        0,
    ),
    "uvx": ("-q --from= --with= --python=", 0),
    "xargs": ("-0rtx -dLnPs= -I=e -a=r --null --no-run-if-empty --max-args= --delimiter=", 0),
}
READ_ONLY_WRAPPERS = "builtin command env nice stdbuf time timeout xargs"

SHELL_STATE = """. alias autoload bind case cd chdir compgen complete coproc declare do done elif
    else emulate enable eval export fc fi for foreach function getopts hash history if jobs let
    local mapfile nocorrect noglob popd print pushd read readarray readonly repeat select setopt
    shopt source then trap typeset unalias unset until while zmodload"""
"""These run text, or change what later words mean."""
LAUNCHERS = """arch ash at batch bwrap caffeinate chroot chrt chronic csh daemonize entr expect
    fakeroot faketime fd fdfind firejail fish flock gdb gfind gnice gsed gtime gtimeout gxargs
    hyperfine ksh ltrace mksh nsenter numactl parallel perf pkexec powershell prlimit proot
    proxychains pwsh rbash runuser sandbox-exec screen script setarch setpriv sg ssh sshpass strace
    su systemd-run taskset tcsh tmux toybox unbuffer unshare valgrind watch xvfb-run"""
"""These run a command that is among their arguments, in ways that are not modelled."""
RUNNERS = """bun bundle conda direnv docker kubectl mamba micromamba mise npm pdm pipenv pipx pixi
    pnpm podman poetry uv yarn"""
"""These do so after `exec` or `run`."""

FIND_FLAGS = """! ( ) , -a -and -o -or -not -depth -empty -executable -false -follow -ls -mount
    -nogroup -nouser -print -print0 -prune -quit -readable -true -writable -xdev"""
FIND_TESTS = """-amin -atime -cmin -ctime -gid -group -iname -inum -ipath -iregex -links -lname
    -maxdepth -mindepth -mmin -mtime -name -newer -newermt -path -perm -printf -regex -regextype
    -samefile -size -type -uid -user -wholename -xtype"""
