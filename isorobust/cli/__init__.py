"""The `isorobust` command: flags in, one library call, a summary out.

Nothing here imports TensorFlow before the flags are parsed, since that takes seconds.
"""

import io
import re
import sys
import warnings
from collections.abc import Sequence

from absl import flags

from isorobust.cli import audit, isospectralize, spectrum, train

COMMANDS = {"audit": audit, "train": train, "spectrum": spectrum, "isospectralize": isospectralize}
USAGE = "Usage: isorobust COMMAND [flags]\n\n" + "".join(
    f"  {name:<16}{command.__doc__}\n" for name, command in COMMANDS.items()
)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks σ, or a file name that is not UTF-8, must not cost the results.
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(f"{USAGE}\nisorobust COMMAND --help lists a command's flags.")
        return 0
    if name not in COMMANDS:
        return _fail(f"Unknown command {name!r}. Choose from: {', '.join(COMMANDS)}.")
    command, values = COMMANDS[name], flags.FlagValues()
    command.define_flags(values)
    if {"-h", "--help"} & set(arguments):
        files = "" if "data" in values else " FILE"
        print(f"Usage: isorobust {name}{files} [flags]\n\n{command.__doc__}\n")
        print(values.get_help(include_special_flags=False).strip().partition("\n")[2])
        return 0
    try:
        _, *extra = values([name, *map(_with_underscores, arguments)])
        # A shell turns `--data *.h5` into several arguments.
        if extra and "data" in values:
            if not values.data:
                raise ValueError(f"Unexpected argument {extra[0]!r}. Files go after --data.")
            values["data"].parse(extra)
            extra = []
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place, **options: _say(str(message))
            command.run(values, *extra)
    except (flags.Error, MemoryError, OSError, TypeError, ValueError) as error:
        return _fail(str(error) or type(error).__name__)
    except KeyboardInterrupt:
        print(
            "\nisorobust: interrupted.",
            "The same command resumes." * ("data" in values),
            file=sys.stderr,
        )
        return 130
    return 0


def _with_underscores(argument: str) -> str:
    """Lets `--max-angle` stand for `--max_angle`, and `--no-normalize` for `--nonormalize`."""
    return re.sub(
        r"^--(no-)?([\w-]+)",
        lambda m: f"--{'no' if m[1] else ''}{m[2].replace('-', '_')}",
        argument,
    )


def _fail(message: str) -> int:
    _say(message)
    return 2


def _say(message: str) -> None:
    print("isorobust:", *re.sub(r"\x1b\[\d*m", "", message).split(), file=sys.stderr)
