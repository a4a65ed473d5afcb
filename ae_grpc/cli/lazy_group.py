"""Groups that load a command, and its validation, only to run it, so that `ae` starts quickly."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


def lazy_group(lazy: dict[str, tuple[str, str]], *, first: bool) -> type[TyperGroup]:
    """Takes each command's module and its line in the help, `first` there or after the others."""

    class LazyGroup(TyperGroup):
        def __init__(self, **settings: Any) -> None:
            super().__init__(**settings)
            stubs = {name: TyperCommand(name, short_help=line) for name, (_, line) in lazy.items()}
            self.commands = {**stubs, **self.commands} if first else {**self.commands, **stubs}

        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            _spare_validation(self, ctx)
            return super().parse_args(ctx, args)

        def resolve_command(self, ctx: Any, args: list[str]) -> Any:
            if (name := args[0]) in lazy:
                module, line = lazy[name]
                found = getattr(importlib.import_module(f"ae_grpc.cli.commands.{module}"), name)
                holder = typer.Typer(rich_markup_mode=None)
                if isinstance(found, typer.Typer):
                    holder.add_typer(found, name=name, help=line)
                else:
                    holder.command(name)(found)
                self.commands.update(typer.main.get_group(holder).commands)
                _spare_validation(self.commands[name], ctx)
            return super().resolve_command(ctx, args)

    return LazyGroup


def _spare_validation(command: Any, context: Any) -> None:
    """Typer imports pydantic to validate any value, which is a quarter of a short command's time.

    A parameter that is left out, or is plain text, has nothing to validate.
    """
    for parameter in command.get_params(context):
        if "process_value" not in vars(parameter):
            parameter.process_value = functools.partial(_value, parameter, parameter.process_value)
    for each in getattr(command, "commands", {}).values():
        _spare_validation(each, context)


def _value(parameter: Any, validate: Callable[[Any, Any], Any], context: Any, value: Any) -> Any:
    if not _is_plain(parameter, value):
        return validate(context, value)
    return parameter.callback(context, parameter, value) if parameter.callback else value


def _is_plain(parameter: Any, value: object) -> bool:
    if value is None:
        return not parameter.required
    described = getattr(parameter, "type_descriptor", None)  # Without it, all is validated.
    if not described or described.parameter_info.parser:
        return False
    kind = described.validation_annotation
    is_default = kind in (int, float) and value is parameter.default
    return type(value) is kind and (kind is str or is_default)
