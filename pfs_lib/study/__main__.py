"""The commands behind `make reproduce`, `make figures` and `make publish`."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from papermill import PapermillExecutionError

from pfs_lib.study.notebooks import redraw, reproduce
from pfs_lib.study.profiles import PROFILES

REDRAWN = "The published charts are redrawn in"

parser = argparse.ArgumentParser(prog="python -m pfs_lib.study", description=__doc__)
parser.add_argument("command", choices=("reproduce", "figures", "publish"))
parser.add_argument("notebooks", nargs="*", help="steps, such as 03 07 07:mnist or 07:mnist:0; the default is all")
parser.add_argument("--profile", choices=PROFILES, default="sample")
parser.add_argument("--data", default="", help="a folder or .npz of your own images, for reproduce")
args = parser.parse_intermixed_args()

try:
    if args.command == "reproduce":
        with ProcessPoolExecutor(1) as beside:
            # The charts use the core that is idle while the first notebook compiles the kernels.
            charts = None if args.data or args.notebooks else beside.submit(redraw)
            if charts and args.profile == "paper":
                charts.result()  # that profile's times are published, so nothing runs beside it
            folder = reproduce(args.profile, args.data, args.notebooks)
        if charts:
            print(REDRAWN, charts.result())
        print("Notebooks, figures and tables are in", folder)
    elif args.command == "figures":
        print(REDRAWN, redraw())
    else:
        from pfs_lib.study.publish import publish  # slow to import

        print("Published", *(path.name for path in publish(args.profile, args.notebooks)))
except PapermillExecutionError as error:
    parser.exit(1, f"{error}\nA notebook stopped in cell {error.exec_count}. {error.ename}: {error.evalue}\n")
except (FileNotFoundError, ValueError) as error:
    parser.exit(1, f"{error}\n")
