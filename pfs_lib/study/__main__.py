"""The commands behind `make reproduce`, `make figures` and `make publish`."""

import argparse

from papermill import PapermillExecutionError

from pfs_lib.study.notebooks import redraw, reproduce
from pfs_lib.study.profiles import PROFILES
from pfs_lib.study.publish import publish

parser = argparse.ArgumentParser(prog="python -m pfs_lib.study", description=__doc__)
parser.add_argument("command", choices=("reproduce", "figures", "publish"))
parser.add_argument("notebooks", nargs="*", help="steps, such as 03 07 07:mnist or 07:mnist:0; the default is all")
parser.add_argument("--profile", choices=PROFILES, default="sample")
parser.add_argument("--data", default="", help="a folder or .npz of your own images, for reproduce")
args = parser.parse_intermixed_args()

try:
    if args.command == "reproduce":
        print(f"Notebooks, figures and tables are in {reproduce(args.profile, args.data, args.notebooks)}")
    elif args.command == "figures":
        print(f"The published charts are redrawn in {redraw()}")
    else:
        print("Published", *(path.name for path in publish(args.profile, args.notebooks)))
except PapermillExecutionError as error:
    parser.exit(1, f"{error}\nA notebook stopped in cell {error.exec_count}. {error.ename}: {error.evalue}\n")
except (FileNotFoundError, ValueError) as error:
    parser.exit(1, f"{error}\n")
