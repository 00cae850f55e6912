"""A benchmark's final metrics as tables for a paper."""

import re
from collections.abc import Callable, Sequence

from textenv.agents.benchmark.evaluation import MEASURE
from textenv.agents.benchmark.results import Row, by_reward, findings

_CAPTION = "Means over {} seed(s), with 95% intervals. A bold return's interval lies above those of all other agents."
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {mark: "\\" + mark for mark in "&%$#_{}"}


def cells(rows: Sequence[Row], escape: Callable[[str], str] = str, bold: str = "{}") -> list[list[str]]:
    """The headings, then a line for each of one reward's rows. A metric that an agent lacks is blank."""
    measures = {name: (name.removeprefix(MEASURE), ".3f") for name in rows[0].final if name.startswith(MEASURE)}
    columns = {"return": ("Return", ".3f"), "kl": ("KL", ".2f"), **measures, "self_bleu": ("Self-BLEU-4", ".3f")}
    columns |= {"length": ("Words", ".1f"), "tokens": ("Tokens", ",.0f"), "seconds": ("Seconds", ".1f")}

    def cell(row: Row, name: str, form: str) -> str:
        if name not in row.final:
            return ""
        interval = None if name in ("length", "tokens", "seconds") else row.final_intervals.get(name)
        text = escape(f"{row.final[name]:z{form}}" + ("" if interval is None else f" ± {interval:{form}}"))
        best = name == "return" and len(rows) > 1 and all(row.beats(other) for other in rows if other is not row)
        return bold.format(text) if best else text

    body = [[escape(row.agent), *(cell(row, name, form) for name, (_, form) in columns.items())] for row in rows]
    return [["Agent", *(escape(heading) for heading, _ in columns.values())], *body]


def markdown(rows: Sequence[Row]) -> str:
    """A table for each reward, with its findings."""
    lines = [_CAPTION.format(rows[0].seeds), ""]
    for title, group in by_reward(rows).items():
        headings, *body = cells(group, _in_markdown, "**{}**")
        rule = ["---", *["--:"] * (len(headings) - 1)]
        lines += [f"## {_in_markdown(title)}", "", *(f"| {' | '.join(line)} |" for line in (headings, rule, *body)), ""]
        lines += [*(f"- {_in_markdown(finding)}" for finding in findings(group)), ""]
    return "\n".join(lines)


def latex(rows: Sequence[Row]) -> str:
    """One table, with a part for each reward. It needs the booktabs package."""
    headings = cells(rows, _in_latex)[0]
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_in_latex(_CAPTION.format(rows[0].seeds))}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}", r"\toprule", " & ".join(headings) + r" \\"]
    for title, group in by_reward(rows).items():
        lines += [r"\midrule", rf"\multicolumn{{{len(headings)}}}{{l}}{{\texttt{{{_in_latex(title)}}}}} \\"]
        lines += [" & ".join(line) + r" \\" for line in cells(group, _in_latex, r"\textbf{{{}}}")[1:]]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<\[$]", r"\\\g<0>", text)


def _in_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
