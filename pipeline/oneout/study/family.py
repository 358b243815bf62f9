"""The [problem] table: one problem, or a family of them where parameters are swept."""

import inspect
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from oneout.data import MAX_BYTES
from oneout.errors import suggest
from oneout.formula import Formula
from oneout.problems import PROBLEMS, Custom, Problem
from oneout.study.keys import Invalid, at_key, known_keys, spelled, validated
from oneout.study.plugins import Files, call, is_reference, made

_NAMES = ("noise_law", "labels", "inputs", "kernel", "missing")  # whose values are forgiven their spelling
_RESERVED = ("loss", "s", "c_n", "radius", "n", "epsilon", "draw", "bound", "lam", "index")


@dataclass(frozen=True)
class Choice:
    """One value of one parameter."""

    argument: Any  # what the problem is given
    identity: str  # what tells it from other values
    label: Any  # its coordinate in the results
    stored_as: Any  # its form in a run folder's study.toml


def _identity(value: Any) -> str:
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 2**53:
        value = float(value)
    return json.dumps(value, sort_keys=True, default=repr)


class Family:
    def __init__(self, table: object, files: Files) -> None:
        if not isinstance(table, dict):
            raise Invalid("problem", "must be a table, under the heading [problem]")
        self._files = files
        given = {key: value for key, value in table.items() if spelled(str(key)) != "name"}
        name = next((value for key, value in table.items() if key not in given), None)
        with at_key("problem.name"):
            defaults = self._find(name, given)
        given = known_keys(given, defaults, "problem.")
        self.defaults = {key: _identity(value) for key, value in defaults.items()}
        self.swept = sorted(key for key, value in given.items() if self._is_sweep(key, value))
        self.choices = {key: self._choices(key, given[key]) for key in given}
        self._build = lru_cache(maxsize=8)(self._make)

    def _find(self, name: object, given: dict[str, Any]) -> dict[str, Any]:
        """Look the problem up, and give its parameters with their defaults."""
        if not isinstance(name, str):
            raise ValueError(f"give one problem's name. {suggest('', PROBLEMS)}")
        if not is_reference(name):
            if spelled(name) not in PROBLEMS:
                raise ValueError(f"{name!r} is unknown. {suggest(spelled(name), PROBLEMS)}")
            self.identity = self.stored_as = spelled(name)
            self._factory = None
            return {key: field.default for key, field in PROBLEMS[self.identity].model_fields.items()}
        plugin = self._files.plugin(name)
        if not callable(plugin.value):
            raise ValueError(f"{name} must be a class, or a function that returns the problem")
        self.identity, self.stored_as, self._factory = plugin.identity, plugin.stored_as, plugin.value
        parameters = inspect.signature(plugin.value).parameters.values()
        open_ended = dict.fromkeys(given) if any(p.kind is p.VAR_KEYWORD for p in parameters) else {}
        named = {p.name: p.default for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        self._takes_intercept = "intercept" in named
        return open_ended | {"intercept": False} | named

    def _is_sweep(self, key: str, value: Any) -> bool:
        if key == "features" and not self._factory:  # one value is itself a list
            return isinstance(value, list) and any(isinstance(item, list) for item in value)
        return isinstance(value, list)

    def _choices(self, key: str, value: Any) -> list[Choice]:
        with at_key(f"problem.{key}"):
            if key in self.swept and (key in _RESERVED or not value):
                raise ValueError(
                    "cannot be swept under this name; rename it" if value else "the list is empty"
                )
            unique: dict[str, Choice] = {}
            for item in value if key in self.swept else [value]:
                choice = self._choice(key, item)
                unique.setdefault(choice.identity, choice)
        choices = list(unique.values())
        return sorted(choices, key=lambda choice: choice.label) if _numeric(choices) else choices

    def _choice(self, key: str, value: Any) -> Choice:
        if self._factory:
            return Choice(value, _identity(value), value, value)
        if key == "path":
            file = self._files.attach(str(value), MAX_BYTES)
            return Choice(file, f"sha256:{file.digest}", file.name, file.stored_as)
        if key == "kernel" and is_reference(value):
            plugin = self._files.plugin(value)
            return Choice(made(plugin.value), plugin.identity, value.rpartition(":")[2], plugin.stored_as)
        if key == "count" and isinstance(value, str):
            formula = Formula.parse(value, ("n",))
            return Choice(formula, formula.canonical, formula.label, value)
        if isinstance(value, bool) and key not in ("intercept", "standardize", "positive"):
            raise ValueError(f"give a number or a name, not {str(value).lower()}")
        if key == "features" and isinstance(value, str):
            value = [value]
        if isinstance(value, str) and (key in _NAMES or (key, self.identity) == ("target", "cube")):
            value = spelled(value)
        if isinstance(value, str):  # a number in quotes is that number
            kind: Any = PROBLEMS[self.identity].model_fields[key].annotation
            with suppress(ValidationError):
                value = TypeAdapter(kind).validate_python(value)
        return Choice(value, _identity(value), value, value)

    def labels(self, key: str) -> list[Any]:
        """The coordinate of a swept parameter: numbers if all its values are, else text."""
        choices = self.choices[key]
        if _numeric(choices):
            return [choice.label for choice in choices]
        labels = [
            ", ".join(map(str, c.label)) if isinstance(c.label, list) else str(c.label) for c in choices
        ]
        if len(set(labels)) < len(labels):
            raise Invalid(f"problem.{key}", "two different values have the same name; rename one")
        return labels

    def _chosen(self, variant: tuple[int, ...]) -> dict[str, Choice]:
        """`variant` holds the position on each swept parameter's axis."""
        positions = dict(zip(self.swept, variant, strict=True))
        return {key: choices[positions.get(key, 0)] for key, choices in self.choices.items()}

    def departures(self, variant: tuple[int, ...]) -> dict[str, str]:
        """The parameters that are not at their defaults. A parameter added later thus changes no key."""
        chosen = self._chosen(variant).items()
        return {key: choice.identity for key, choice in chosen if choice.identity != self.defaults[key]}

    def problem(self, variant: tuple[int, ...], n: int) -> Problem:
        with at_key("problem.count"):
            chosen = self._chosen(variant).items()
            counts = [(key, c.argument.count(n)) for key, c in chosen if isinstance(c.argument, Formula)]
        return self._build(variant, tuple(counts))

    def _make(self, variant: tuple[int, ...], counts: tuple[tuple[str, int], ...]) -> Problem:
        arguments = {key: choice.argument for key, choice in self._chosen(variant).items()} | dict(counts)
        if not self._factory:
            if callable(arguments.get("kernel")) and "bandwidth" in arguments:
                raise Invalid("problem.bandwidth", "applies to built-in kernels; set it inside your own")
            return validated(PROBLEMS[self.identity], arguments, "problem.")
        intercept = False if self._takes_intercept else arguments.pop("intercept", False)
        with at_key("problem.name"):
            source = call(self._factory, **arguments)
        return validated(Custom, {"source": source, "intercept": intercept}, "problem.")

    def table(self) -> dict[str, Any]:
        stored = {key: [choice.stored_as for choice in choices] for key, choices in self.choices.items()}
        return {"name": self.stored_as} | {key: v if key in self.swept else v[0] for key, v in stored.items()}


def _numeric(choices: list[Choice]) -> bool:
    return all(isinstance(choice.label, int | float) for choice in choices)
