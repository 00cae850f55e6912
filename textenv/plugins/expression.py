"""Rewards written as text, such as `guider + discriminator + 0.1 * my.py:brevity`. They are parsed, never evaluated."""

import ast
import importlib.util
import inspect
import operator
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from textenv.errors import InputError, require
from textenv.plugins.base import Reward, as_reward
from textenv.plugins.densify import densify
from textenv.plugins.functions import KEYWORDS
from textenv.plugins.per_token import per_token

GROUP = "textenv.rewards"
MAX_EXPRESSION_CHARACTERS = 500

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_WRAPPERS: dict[str, Callable[..., Reward]] = {"per_token": per_token, "densify": densify}
_STRING_OR_FILE = re.compile(r"""(?:(['"])([^'"]+\.py)\1|([\w.~/\\][\w.~/\\:-]*\.py)):(\w+)|"[^"]*"|'[^']*'""")
_HINTS = {
    "run": " It needs a trained run: pass tokenizer=RUN.",
    "data": " Give the env data=.",
    "pairs": " Give the env data=.",
}
_SYNTAX = "use names, FILE.py:NAME, numbers, +, -, * and literal arguments, as in guider(centred=False)"


def parse_reward(expression: str, **context: object) -> Reward:
    """The reward that `expression` describes.

    Args:
        expression: Plug-ins, by their names in the entry-point group `textenv.rewards` or as `FILE.py:NAME`.
        context: Arguments for any plug-in that takes them and is not given them: envs offer `run` and `data`.
    """
    limit = MAX_EXPRESSION_CHARACTERS
    require(len(expression) <= limit, f"A reward expression has at most {limit} characters.")
    parser = _Parser({name: value for name, value in context.items() if value is not None})
    try:
        reward = parser.visit(ast.parse(_STRING_OR_FILE.sub(parser.name_file, expression).strip(), mode="eval").body)
    except (SyntaxError, RecursionError):
        raise InputError(f"Cannot read the reward {expression!r}: {_SYNTAX}.") from None
    if not isinstance(reward, Reward):
        raise InputError(f"The reward {expression!r} names no plug-in.")
    return reward


def reward_files(expression: str) -> list[Path]:
    """The file of each `FILE.py:NAME` in an expression."""
    return [Path(match[2] or match[3]).expanduser() for match in _STRING_OR_FILE.finditer(expression) if match[4]]


class _Parser:
    def __init__(self, context: dict[str, object]) -> None:
        self._context = context
        self._loaders: dict[str, Callable[[], Any]] = {point.name: point.load for point in entry_points(group=GROUP)}
        self._installed = ", ".join(sorted(self._loaders))

    def name_file(self, match: re.Match[str]) -> str:
        """Give `FILE.py:NAME` a name that Python's parser accepts."""
        if match[4] is None:
            return match[0]
        name = f"_file_{len(self._loaders)}"
        self._loaders[name] = partial(load_from_file, Path(match[2] or match[3]).expanduser(), match[4])
        return name

    def visit(self, node: ast.expr) -> Reward | float:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -self.visit(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.visit(left), self.visit(right))
            case ast.Call(ast.Name(name), [inner], [] | [ast.keyword("discount")] as keywords) if name in _WRAPPERS:
                return _WRAPPERS[name](self.visit(inner), **_literal_keywords(keywords))
            case ast.Name(name) | ast.Call(ast.Name(name)) if name in _WRAPPERS:
                raise InputError(f"{name} takes a reward, and a discount if any: {name}(my.py:f, discount=0).")
            case ast.Name(name):
                return self._build(name, [], {})
            case ast.Call(ast.Name(name), arguments, keywords):
                return self._build(name, list(map(_literal, arguments)), _literal_keywords(keywords))
        raise SyntaxError

    def _build(self, name: str, positional: list[object], named: dict[str, object]) -> Reward:
        require(name in self._loaders, f"There is no reward {name!r}. Use FILE.py:NAME, or one of {self._installed}.")
        found = self._loaders[name]()
        if isinstance(found, Reward) or not callable(found):
            require(not positional and not named, f"The reward {found!r} is ready made, and takes no arguments.")
            return as_reward(found)
        parameters = inspect.signature(found).parameters
        scores_texts = any(p.name in KEYWORDS or p.kind is p.VAR_KEYWORD for p in parameters.values())
        if scores_texts and not isinstance(found, type):
            require(not positional, f"Give the arguments of {found.__name__} as keywords.")
            bound: Any = partial(found, **named)
            bound.__name__ = getattr(found, "__name__", name)
            return as_reward(bound)
        unfilled = list(parameters)[len(positional) :]
        named = {key: value for key, value in self._context.items() if key in unfilled} | named
        try:
            return as_reward(found(*positional, **named))
        except TypeError as error:
            hint = next((hint for key, hint in _HINTS.items() if f"'{key}'" in str(error) and key not in named), "")
            raise InputError(f"Cannot make the reward {found.__name__}: {error}.{hint}") from error


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise SyntaxError from None


def _literal_keywords(keywords: list[ast.keyword]) -> dict[str, object]:
    return {str(keyword.arg): _literal(keyword.value) for keyword in keywords}


def load_from_file(path: Path, name: str) -> Any:
    specification = importlib.util.spec_from_file_location(f"textenv_user_file_{path.stem}", path)
    if not path.is_file() or specification is None or specification.loader is None:
        raise InputError(f"There is no file {path}.")
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    try:
        specification.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"Importing {path} failed with {type(error).__name__}: {error}") from error
    require(hasattr(module, name), f"{path} does not define {name!r}.")
    return getattr(module, name)
