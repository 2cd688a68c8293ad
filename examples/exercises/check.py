"""Check your answers to the exercises: python examples/exercises/check.py answers.py [NUMBER ...]

Start from a copy of blank.py. docs/learn/exercises.md sets the tasks.
"""

import argparse
import runpy
import traceback
from pathlib import Path

from checks import CHECKS, Wrong

import mxu


def verdict(check, answers, path):
    """Returns "right", or else what is the matter."""
    if check.__name__ not in answers:
        return "not answered yet"
    try:
        check(answers[check.__name__])
    except NotImplementedError:
        return "not answered yet"
    except (Wrong, mxu.MxuError) as error:
        return f"wrong: {error}"
    except Exception as error:
        return f"wrong: {failure(error, path)}"
    return "right"


def failure(error, path):
    """An exception in one line, with the place in the answers that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == path]
    where = f"line {lines[-1]} raises " if lines else ""
    return f"{where}{type(error).__name__}: {' '.join(str(error).split())}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", help="your copy of blank.py")
    parser.add_argument("numbers", nargs="*", type=int, help="of the exercises; by default, all")
    args = parser.parse_args(argv)
    every = range(1, len(CHECKS) + 1)
    if not set(args.numbers) <= set(every):
        parser.error(f"the exercises are numbered 1 to {len(CHECKS)}")
    if not Path(args.answers).is_file():
        blank = Path(__file__).with_name("blank.py")
        parser.error(f"there is no file {args.answers}; start from a copy of {blank}")
    try:
        answers = runpy.run_path(args.answers)
    except Exception as error:
        print(f"{args.answers} cannot be run: {failure(error, args.answers)}")
        return 1

    verdicts = []
    for number in args.numbers or every:
        check = CHECKS[number - 1]
        verdicts.append(verdict(check, answers, args.answers))
        print(f"{number}. {check.__name__}: {verdicts[-1]}", flush=True)
    print(f"{verdicts.count('right')} of {len(verdicts)} right")
    return 0 if set(verdicts) == {"right"} else 1


if __name__ == "__main__":
    raise SystemExit(main())
