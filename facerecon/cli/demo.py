"""Try facerecon in a browser.

The page is served to this machine alone, until you press Ctrl+C. It needs the extra `demo`.
"""

import argparse
import signal
import time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, metavar="N", help="(default: the first free one from 7860)")
    parser.add_argument("--open", action="store_true", help="open the page in your browser")


def run(args: argparse.Namespace) -> None:
    import webbrowser

    from facerecon.demo.server import serving

    with serving(args.port, args.device) as address:
        # However it is asked to stop, it clears up as after Ctrl+C.
        for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
            signal.signal(getattr(signal, name), signal.default_int_handler)
        try:
            print(address, flush=True)
            if args.open:
                webbrowser.open(address)
            while True:
                time.sleep(3600)
        except KeyboardInterrupt:
            return
