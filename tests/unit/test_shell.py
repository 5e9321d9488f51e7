"""What `shell()` makes of a command. The commands here are data, and none is run."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff.policies.shell import MAX_LENGTH, understand


def lines(text):
    """One command a line, with ⏎ for a line break inside it."""
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


def names(text):
    return [command["name"] for command in understand(text).get("commands", [])]


RUNS_RM = lines(r"""
    ls | rm x
    ls && rm x || ls
    ls & rm x
    ls # why⏎rm x
    (ls; { rm x; })
    if ls; then ! rm x; fi
    while ls; do rm x; done
    echo "a $(rm x)"
    echo `rm x`
    cat <(rm x)
    ls > >(rm x)
    r''m x
    \rm x
    "r"m x
    /bin/rm x
    ./rm x
    RM x
    >f rm x
    A=1 rm x
    export A=1; rm x; echo $?
    uv run --frozen rm x
    poetry run rm x
    find . -ok rm {} \;
    rm -rf *
    rm --unheard-of x
    env -i A=1 sudo -u root nice -n 5 timeout -s KILL 5 nohup rm x
    time -p command exec rm x
    ls | xargs -0 -n1 rm
    ls | xargs -I{} rm {}
    find . -name a -exec rm {} \;
    find . -exec ls {} + -execdir sh -c 'rm x' \;
    bash -lc 'ls; sh -ec "rm x"'
    bash -o pipefail -c 'rm x'
    cat <<E && rm x⏎text⏎E
    cat <<'E' > f⏎text⏎E⏎rm x
    ls && \⏎  rm x
""")

HIDES_A_COMMAND = lines(r"""
    $X x
    ls $X
    X=rm; "$X" x
    $(echo rm) x
    $'\x72m' x
    {rm,x}
    r{m,} x
    /bin/r? x
    /bin/r[m] x
    eval 'rm x'
    command eval 'rm x'
    source f
    . f
    bash f
    echo 'rm x' | sh
    sh <<< 'rm x'
    bash <<E⏎rm x⏎E
    cat <<E | sh⏎rm x⏎E
    bash -c "$(cat f)"
    ls | xargs sh -c
    ls | xargs env
    ls | xargs -I% % x
    find . -exec {} \;
    find . -exec sh -c 'ls {}' \;
    alias ls=rm
    ls() { rm x; }; ls
    hash -p /bin/rm ls
    trap 'rm x' EXIT
    coproc rm x
    time ! rm x
    export PATH=.
    PATH=. ls
    BASH_ENV=f bash -c ls
    GIT_EXTERNAL_DIFF=rm git diff
    RANDOM='a[$(rm x)]'
    test -v 'a[$(rm x)]'
    [ -v 'a[$(rm x)]' ]
    printf -v 'a[$(rm x)]' 1
    cat <<E⏎`rm x`⏎E
    cat <<E⏎  $(rm x)⏎E
    cat <<E⏎E\⏎⏎rm x⏎E
    echo ${x:-`rm x`}
    echo $((x))
    echo `ls` `rm x`
    ls⏎\rm x
    r\⏎m x
    sh -c 'ls &>/dev/null rm x'
    env -S 'rm x'
    sudo -s 'rm x'
    sudo A=1 -u root rm x
    watch rm x
    ssh host rm x
    uv run --directory a rm x
    bundle exec 'rm x'
    export PATH=.; ls
    export $(cat f)
    echo $@
    echo "$(cat <<'E'⏎)$(rm x)⏎E⏎)"
    echo "$(cat <<'E'⏎a⏎E⏎rm x⏎E⏎)"
    echo "$(cat <<E⏎`rm x`⏎E⏎)"
    awk '/a|b/ { print | "rm x" }' f
    tar xf a --to-command=rm
    python -c 'import os'
    echo code | python3
    sed 'e rm x' f
    sed 's/a/rm x/e' f
    sed -n 's/[/]/p;#/e' f
    sed -f script f
    awk 'BEGIN { system("rm x") }'
    awk '{ print | "rm x" }' f
    sort --compress-prog=rm f
    rg --pre rm a
    rg a *
    git -c alias.a='!rm x' a
    git some-alias
    git rebase -ix 'rm x'
    git fetch --upload-p='rm x' .
    git grep -Orm a
    git diff --ext-diff
    echo 'unclosed
""")

READ_ONLY = lines(r"""
    ls -la
    /usr/bin/cat 'a b' "c" 2>/dev/null
    cd src && grep -rn "a\|b$" . --include=*.py 2>&1 | head -20
    nl -ba f | sed -n '1,5p;/a[0-9]/,$p'
    sed -E 's|a|b|g' f
    awk -F: '$3 > 5 || NR == 1 { print $1 }' f
    LC_ALL=C sort -rnk2 f | uniq -c
    find . -type f \( -name '*.py' -o -name a \) -exec wc -l {} +
    find . | xargs grep -l a
    rg -n --glob '!a' b src/*.py
    git -C src --no-pager log --oneline -5 HEAD~2..@{u}
    git status -sb; git diff --stat; git branch -a; git stash list
    timeout 5 env bash -lc 'pwd'
    [ -f a ] && echo "in $(pwd)"
    diff <(sort a) <(sort b)
    set -euo pipefail⏎wc -l *.py⏎
    cat <<'E'⏎$(rm x)⏎E
    jq -r '.env.name' f
    date +%F
    command -v rm
    ls; echo "status: $?"
    awk '/a|b/ { print }' f
    git reflog -5; git worktree list; git remote get-url a; git config user.name
""")

NOT_READ_ONLY = lines(r"""
    ls > f
    ls >& f
    ls 2>> f
    cat <> f
    echo a <f 1>&0 >/dev/stdout
    cat < /dev/tcp/localhost/1
    echo < $(echo /dev/tcp/localhost/1)
    awk 1 /inet/tcp/0/localhost/1
    ./cat f
    A=1 ls
    sudo ls
    nohup ls
    time -o f ls
    env
    printenv
    sort -uo f f
    sort f --out=f
    sort *
    sort -k -- *
    ls | xargs sort
    uniq a b
    uniq a*
    xxd a b
    xxd -ps a b
    tee f
    tree -o f
    tree *
    file -C
    date -s now
    date 01010000
    hostname a
    sed -ni p f
    sed --in-pl p f
    sed -n 'w f' a
    sed 's/a/b/w f' a
    awk '{ print > "f" }' a
    awk -i inplace 1 f
    jq -n env
    find . -delete
    find . -fprint f
    find *
    git log --output=f
    git log -pn --output=f
    git stash show -- --output=f
    git log --format=%GG
    git config user.name a
    git branch new
    git branch -D old
    git tag v1
    git stash
    git remote add a b
    git reflog expire --all
    make
    # only a comment
""")


@pytest.mark.parametrize("text", RUNS_RM)
def test_a_command_is_found_wherever_it_stands(text):
    assert "rm" in names(text)
    assert not understand(text)["read_only"]


@pytest.mark.parametrize("text", HIDES_A_COMMAND)
def test_nothing_is_concluded_where_a_command_could_hide(text):
    found = understand(text)
    assert found == {"read_only": False, "why": found["why"]}


@pytest.mark.parametrize("text", READ_ONLY)
def test_ordinary_reading_is_read_only(text):
    assert understand(text)["read_only"]
    assert understand(text)["writes"] == []


@pytest.mark.parametrize("text", NOT_READ_ONLY)
def test_a_reader_that_could_do_more_is_not_read_only(text):
    assert not understand(text)["read_only"]


@pytest.mark.parametrize(
    ("text", "reads", "writes"),
    [
        ("cat a <b >c 2>>d 3", "b a 3", "c d"),
        ("grep -e a -f b c -A 3", "b c", ""),
        ("grep -r a", ".", ""),
        ("ls src/*.py", "src", ""),
        ("cp -r a b/ c", "a b", "c c/a c/b"),
        ("mv -t d a", "a", "d d/a a"),
        ("sed -i.old -e 'r b' -e 'w c' a", "b a", "c a a.old"),
        ("sed -i '' s/a/b/ f", "f", "f"),
        ("dd if=a of=b", "a", "b"),
        ("chmod 600 a | tee -a b", "", "a b"),
        ("cd a && cd b && cat ../c >d", "a/c", "a/b/d"),
        ("cd a; rm b", "", "b a/b"),
        ("ls ||\ncd a && rm b", ".", "b a/b"),
        ("cd a && (pwd)\nrm b", "", "b a/b"),
        ("(cd a && rm b); rm c", "", "a/b c"),
        ("cd && cat ../a //etc/./b", "~/../a /etc/b", ""),
        ("env -C /a sh -c 'rm b'", "", "/a/b"),
        ("git -C a show HEAD:b", "a/HEAD:b a a/b b", ""),
        ("git commit -am 'Drop a/b' c", ". c", ". c"),
        ("curl https://localhost/a -o b", "b", "b"),
        ("unheard-of -v a --out=b", "a b", "a b"),
    ],
)
def test_the_files_are_listed(text, reads, writes):
    found = understand(text)
    assert (set(found["reads"]), set(found["writes"])) == ({*reads.split()}, {*writes.split()})


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("cat .en?", {"reads"}),
        ("grep a* f", {"reads"}),
        ("cat $(ls)", {"reads"}),
        ("git log -p -- '.e*'", {"reads"}),
        ("find . -execdir cat a ';'", {"reads"}),
        ("rm *.log", {"writes"}),
        ("ls | xargs rm", {"writes"}),
        ("find . -delete", {"writes"}),
        ("git apply a", {"writes"}),
        ("patch -p1 < a", {"writes"}),
        ("echo <a >/dev/stdin", {"writes"}),
        ("cp --target=d a", {"reads", "writes"}),
    ],
)
def test_a_list_of_files_is_whole_or_absent(text, unknown):
    found = understand(text)
    assert {"reads", "writes"} - set(found) == unknown
    assert found["why"]


def test_arguments_are_as_the_program_gets_them():
    found = understand("""sudo rm >f -rf 'a b' "c\\"d" e\\ f""")
    assert found["commands"][1] == {"name": "rm", "args": ["-rf", "a b", 'c"d', "e f"]}
    assert understand("echo -rf | xargs rm")["commands"][2] == {"name": "rm"}
    message = 'fix(a): It\'s `b`, "$c" and \\d\n\nMore.'
    found = understand(f"git commit -m \"$(cat <<'EOF'\n{message}\nEOF\n)\" && git push")
    assert found["commands"][0]["args"] == ["commit", "-m", message]
    assert understand("git commit -F - <<'E'\na\nE")["commands"][0]["args"][-1] == "-"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ls\r\n", "carriage return"),
        ("\ufeffls", "byte-order mark"),
        ("ls\0rm", "control character"),
        ("ls \ud800", "control character"),
        ("ls " + "a" * MAX_LENGTH, "20,000 characters"),
        ("ls|" * 1000, "too many pipes"),
        ("env " * 9 + "ls", "nested"),
        ("echo " + "$(echo " * 500 + ")" * 500, "nested"),
        ("cd a; cd b; cd c; cd d; cd e; ls", "changes folder"),
        ("cd " + "a" * 9000 + " && cat" + " b" * 1000, "too many files"),
        (")" * MAX_LENGTH, "pars"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_odd_or_oversized_text_is_refused_with_the_cause(text, cause):
    assert cause in understand(text)["why"]


def test_threads_share_nothing_that_they_can_change():
    texts = [f"cat file{i % 50} | wc" for i in range(400)]
    with ThreadPoolExecutor(8) as pool:
        popped = list(pool.map(lambda text: understand(text)["reads"].pop(), texts))
    assert popped == [text.split()[1] for text in texts]


def test_the_parser_is_imported_at_first_use():
    code = "import sys, signoff.policies.shell; sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
