"""The `s2s` command: finds a subcommand, and turns whatever ends it into an exit code."""

import gc
import importlib
import logging
import os
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

import click

from s2s import __version__
from s2s.cli.pipe import use_utf8
from s2s.errors import describe, unknown_name
from s2s.messages import show_messages
from s2s.semaphores import untrack_semaphores

COMMANDS = (
    "prepare",
    "tokenize",
    "train",
    "average",
    "tune",
    "decode",
    "score",
    "convert",
    "merge",
    "inspect",
    "clean",
    "serve",
    "bench",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return getattr(importlib.import_module(f"s2s.cli.{cmd_name}"), cmd_name)
        if ctx.resilient_parsing:
            return None
        raise unknown_name("command", cmd_name, COMMANDS)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="s2s %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks.")
@click.option("--local_rank", hidden=True, expose_value=False)  # The deepspeed launcher adds it.
def s2s() -> None:
    """From raw data to a scored model, in commands that pipe.

    \b
      s2s prepare translate --train train.en train.de \\
        | s2s tokenize | s2s train | s2s average | s2s decode | s2s score
    """


def _exit_on_signal(number: int, frame: FrameType | None) -> NoReturn:
    sys.exit(128 + number)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    command = next((f"s2s {word}" for word in arguments if word in COMMANDS), "s2s")
    log = show_messages(command, logging.DEBUG if "--debug" in arguments else logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit_on_signal)
    # By default, idle OpenMP threads spin for so long that they starve the rest on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    gc.set_threshold(50_000)  # Importing torch makes many objects, and next to no garbage.
    use_utf8()
    untrack_semaphores()
    try:
        sys.exit(s2s.main(arguments, prog_name="s2s", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        log.error("%s (see `%s --help`)", error.format_message().rstrip("."), command)
    except Exception as error:
        if "--debug" in arguments:
            traceback.print_exc()
        log.error("%s", describe(error))
    sys.exit(2)
