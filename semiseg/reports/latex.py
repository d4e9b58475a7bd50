"""Tables for a paper."""

import re

_COMMANDS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_COMMANDS |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "µ": r"$\mu$"}


def escape(text: str) -> str:
    return re.sub(r"[\\~^±<>|µ&%$#_{}]", lambda match: _COMMANDS.get(match[0], f"\\{match[0]}"), text)


def table(header: list[str], blocks: list[list[list[str]]], caption: str) -> str:
    """A booktabs table with a rule between blocks of rows. All text is LaTeX already."""
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering", r"\small", rf"\caption{{{caption}}}"]
    lines += [rf"\begin{{tabular}}{{rl{'c' * (len(header) - 2)}}}", r"\toprule", " & ".join(header) + r" \\"]
    for block in blocks:
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
