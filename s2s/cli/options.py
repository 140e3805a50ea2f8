"""What the commands share: options that take several values, and the common options."""

from typing import Any

import click

from s2s.cli.pipe import divert_stdout


class Many(click.Option):
    """An option that takes every word up to the next option, as a person or a glob gives them.

    >>> click.option("--train", cls=Many, metavar="PATH...")
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["multiple"] = True
        super().__init__(*args, **kwargs)


class Command(click.Command):
    """The class of every s2s command."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(
            click.Option(["--debug"], is_flag=True, expose_value=False, help="Show tracebacks.")
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Spell `--train a b` as `--train a --train b`, which click understands."""
        many = {name for param in self.params if isinstance(param, Many) for name in param.opts}
        spelt: list[str] = []
        option = None
        end = args.index("--") if "--" in args else len(args)
        for word in args[:end]:
            if word.startswith("-") and word != "-":
                if option and spelt[-1] == option:  # click would take this word as its value.
                    raise click.BadOptionUsage(option, f"Option {option!r} requires an argument.")
                name = word.partition("=")[0]
                option = name if name in many else None
            elif option and spelt[-1] != option:
                spelt.append(option)
            spelt.append(word)
        return super().parse_args(ctx, spelt + args[end:])

    def invoke(self, ctx: click.Context) -> Any:
        divert_stdout()
        return super().invoke(ctx)


output_option = click.option(
    "-o",
    "--output",
    metavar="DIR",
    help="Where to write.  [default: under $S2S_WORK or ./s2s-work]",
)
encoding_option = click.option(
    "--encoding", default="utf-8", show_default=True, metavar="NAME", help="Of the text files."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="CPU threads.  [default: every core]"
)
