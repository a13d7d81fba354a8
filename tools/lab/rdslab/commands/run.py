# SPDX-License-Identifier: GPL-2.0
"""Run a command as root in two guests that are joined by an RDMA link."""

import argparse

from .. import adapter, runner
from ..console import EXIT_FAILED, say
from ..job import MAX_CPUS, NETWORKS, PROVIDERS, Job
from ..kernel import FLAVOURS
from ..target import ARCHES, NATIVE
from . import arguments


def main() -> int:
    problems = runner.run(_parse())
    for problem in problems:
        say(problem)
    return EXIT_FAILED if problems else 0


def _adapters(text: str) -> tuple[str, str]:
    names = text.split(",")
    if len(names) > 2 or not set(names) <= adapter.PROVIDER_OF.keys():
        known = ", ".join(adapter.PROVIDER_OF)
        raise argparse.ArgumentTypeError(f"{text} is not one or two of {known}")
    return names[0], names[-1]


def _parse() -> Job:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [OPTION]... -- CMD...",
        description=__doc__,
        epilog="Documentation/lab.rst describes the guests and the environment variables.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--provider", choices=PROVIDERS, default=Job.provider, help="RDMA device, or TCP alone")
    add(
        "--adapter",
        type=_adapters,
        metavar="NAME[,NAME]",
        help=f"act as this driver, or one for each guest: {', '.join(adapter.PROVIDER_OF)}",
    )
    arguments.add_modules(parser)
    add("--kernel", choices=FLAVOURS, default=Job.kernel, help="test kernel")
    add("--second-kernel", choices=FLAVOURS, help="another test kernel for guest 2")
    arguments.add_target(parser)
    add("--second-arch", choices=ARCHES, help="another flavour for guest 2")
    add("--cpus", type=arguments.count, default=Job.cpus, metavar="N", help="CPUs of each guest")
    add(
        "--links",
        type=int,
        choices=range(1, len(NETWORKS) + 1),
        default=Job.links,
        help="network devices of each guest, each with an RDMA device of its own",
    )
    add("--timeout", type=arguments.seconds, default=Job.timeout, metavar="S", help="limit for CMD")
    add("--share", type=arguments.directory, default=".", metavar="DIR", help="working directory")
    add("--solo", action="store_true", help="one guest with both addresses, timed in instructions")
    add("--stock-siw", action="store_true", help="the kernel's own siw in place of the fixed one")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    command = arguments.command(options.command)
    if not command:
        parser.error("no command given")
    if options.cpus > MAX_CPUS:
        parser.error(f"the test kernels have at most {MAX_CPUS} CPUs")
    if options.solo and options.cpus != 1:
        parser.error("the instruction clock of --solo needs a single CPU")
    if options.solo and (options.second_kernel or options.second_arch):
        parser.error("--solo has no second guest")
    if options.links > 1 and (options.solo or options.adapter):
        parser.error("--solo and --adapter have a single link")
    if options.solo and options.arch != NATIVE:
        parser.error(f"the instruction clock of --solo needs --arch {NATIVE}")
    for name in options.adapter or ():
        if (provider := adapter.PROVIDER_OF[name]) != options.provider:
            parser.error(f"--adapter {name} needs --provider {provider}")
    if options.adapter and options.stock_siw:
        parser.error("--adapter needs the fixed siw")
    return Job(
        command=command,
        share=options.share,
        provider=options.provider,
        modules=options.modules,
        kernel=options.kernel,
        cpus=options.cpus,
        timeout=options.timeout,
        solo=options.solo,
        second_kernel=options.second_kernel,
        stock_siw=options.stock_siw,
        adapters=options.adapter or (),
        target=arguments.target(options),
        second_arch=options.second_arch,
        links=options.links,
    )
