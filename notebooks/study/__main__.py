"""The commands behind `make reproduce`, `make figures` and `make publish`."""

import argparse

from loky import ProcessPoolExecutor
from papermill import PapermillExecutionError

from study.charts.redraw import redraw
from study.notebooks import reproduce
from study.profiles import PROFILES
from study.publish import publish

REDRAWN = "The committed charts are redrawn in"

parser = argparse.ArgumentParser(prog="python -m study", description=__doc__)
parser.add_argument("command", choices=("reproduce", "figures", "publish"))
parser.add_argument("only", nargs="*", help="notebooks, such as 03, or runs, such as 07:mnist:0; the default is all")
parser.add_argument("--profile", choices=PROFILES, default="sample")
parser.add_argument("--data", default="", help="a folder or .npz of your own images, for reproduce")
args = parser.parse_intermixed_args()

try:
    if args.command == "reproduce":
        with ProcessPoolExecutor(1) as beside:
            # The charts use the core that is idle while the first notebook starts and compiles the kernels.
            charts = None if args.data or args.only else beside.submit(redraw)
            folder = reproduce(args.profile, args.data, args.only)
        if charts:
            print(REDRAWN, charts.result())
        print("Notebooks, figures and tables are in", folder)
    elif args.command == "figures":
        print(REDRAWN, redraw())
    else:
        print("Published", *(path.name for path in publish(args.profile, args.only)))
except PapermillExecutionError as error:
    parser.exit(1, f"{error}\nA notebook stopped in cell {error.exec_count}. {error.ename}: {error.evalue}\n")
except (FileNotFoundError, ValueError) as error:
    parser.exit(1, f"{error}\n")
except KeyboardInterrupt:
    parser.exit(130, "Interrupted. The runs that had ended are kept, and the same command goes on from them.\n")
