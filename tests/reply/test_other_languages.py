from random import Random

import pytest

from midstream.reply import syntax
from midstream.reply.pieces import Statement
from midstream.reply.statements import splitter
from tests.reply.chunks import chunked, parse

# Each case is a block's statements. `¶` marks how far the text must go before one can run.
SHELL = [
    ["a; b # c\n¶", "d &\n¶"],
    ["a |\n\n  # c\n  b &&\n  c ||\n  d\n¶", "e \\\n  f\n¶"],
    ["if a; then\n  if b\n  then c; fi\nelse\n  echo fi\nfi\n¶", "echo if\n¶"],
    ["for i in 1 2\ndo\n  echo done\ndone | sort\n¶", "f()\n{\n  a\n}\n¶"],
    ["x=$(case $a in\n  b) c;;\n  if) d;;\nesac)\n¶", "echo $((1 << 2)) ${#x} a#b\n¶"],
    ["cat <<'E' |\na\nE\n  wc\n¶", "cat <<A <<B\nB\nA\nB\n"],
    ["cat <<'E' | wc\nit's (\n E\nE\n¶", "cat <<-eof\n\tx\n\teof\n¶", "cat <<<E\n¶"],
    ["git commit -m \"$(cat <<'E'\nit's \"\nE\n)\"\n¶", 'echo \'a\nb\' "c\n\\"" `d\n`\n¶'],
    ["a\n¶", "for i do\n  b\ndone\n", "c\n", "f()\n{ d; }\n"],
    ["a\n¶", "echo it's\nb\n"],
]
SCRIPT = [
    ["a.b();\n¶", "let c = 1\n", "c.¶d\n"],
    ["let a = b.c\n  .d()\n  // e\n\n  .f()\n", '"¶g"\n'],
    ["let a = 1\n(a)\n[a]\n`a`\n+ a\n/ 2\ninstanceof Date\n", "instance.¶a"],
    ["if (1) a.b();\nelse if (2) {}\n\nelse {}\n¶", "try {}\ncatch {}\nfinally {}\n¶"],
    ["for (;;) if (1) {}\nelse {}\n¶", "if (1) {}\n", "elsewhere.¶a"],
    ["do {}\nwhile (0);\n¶", "class A\n{}\n¶", "function f() {} // c\n¶"],
    ["let f = function () {}\n(1);\n¶"],
    ["let r = /[`/(]/, s = '`(', t = 1 / 2;\n¶", "`a\n${`\n`}\n`;\n¶", "/*\n*/ r; /*\n*/\n¶"],
    ["await tool(rows[0], n + 1);\n¶", "main();\nlet a;\nfunction main() {}\n¶", "main();\n¶"],
    ["function f() { g() }\n¶", "f();\nfunction g() {}\n¶"],
    ["[1].map(later);\nimport later from 'x';\n¶", "console.log(old);\n", "let a;\n"],
    ["let a;\n¶", "let b = ;\nlet c;\n"],
]
TYPED = [
    ["function f(): void\n{}\n¶", "interface A {\n  a: 1\n}\n¶", "let a = 1 as\nnumber;\n¶"],
    ["type A =\n  | 1\n  | 2\n", "enum ¶B {}\n¶"],
]
CASES = [
    *(("shell", case) for case in SHELL),
    *((language, case) for case in SCRIPT for language in ("javascript", "typescript")),
    *(("typescript", case) for case in TYPED),
]


def need(language):
    if not syntax.grammar(language):
        pytest.skip("needs the extra 'js'")


def split(language, chunks):
    each = splitter(language, ["tool"])
    return [found for chunk in chunks for found in each.feed(chunk)] + each.finish()


@pytest.mark.parametrize(("language", "case"), CASES)
def test_a_statement_comes_whole_and_as_soon_as_it_is_proved(language, case):
    need(language)
    code = "".join(case).replace("¶", "")
    whole = split(language, [code])
    assert [each.source for each in whole] == [s.replace("¶", "").rstrip("\n") for s in case]
    assert all(code.split("\n")[s.line - 1] == s.source.split("\n")[0] for s in whole)
    assert all(code[: each.end].rstrip("\n").endswith(each.source) for each in whole)
    for seed in range(5):
        assert split(language, chunked(code, Random(seed))) == whole
    windows = split(language, code.replace("\n", "\r\n"))
    assert [each.source for each in windows] == [each.source for each in whole]

    each = splitter(language, ["tool"])
    marked = "".join(character + "¶" * len(each.feed(character)) for character in code)
    assert marked == "".join(case)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("shell", "cat >a.md <<eof\n```python\nx\n```\neof"),
        ("shell", "echo \"a\n\" '\n```\n'"),
        ("javascript", "let a = `\n${1}\n\\`\\`\\`\n`"),
        ("javascript", "/*\n```\n*/ a"),
        ("shell", "echo it's"),
        ("javascript", "f(/`/, '`', ("),
    ],
)
def test_a_fence_is_content_only_in_a_string(language, code):
    need(language)
    reply = f"```{language}\n{code}\n```\nThat's `all`."
    for chunks in ([reply], reply):
        assert [p.source for p in parse(chunks) if isinstance(p, Statement)] == [code]


@pytest.mark.parametrize("language", ["shell", "javascript", "typescript"])
def test_comments_are_no_statement(language):
    need(language)
    assert split(language, ["\n# a\n" if language == "shell" else "// a\n/* b */"]) == []


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("shell", "cat <<E\n" + "a\n" * 3000 + "E\n"),
        ("shell", "a )\n" + "echo b\n" * 3000),
        ("javascript", "a\n" + ".b()\n" * 3000),
        ("javascript", "a = = 1\n" + "b();\n" * 3000),
    ],
    ids=range(4),
)
def test_parsing_is_linear(language, code, monkeypatch):
    need(language)
    sizes, real = [], syntax.parse
    monkeypatch.setattr(syntax, "parse", lambda *a: sizes.append(len(a[1])) or real(*a))
    assert split(language, [code])
    assert sum(sizes) < 60_000 + 12 * len(code)
