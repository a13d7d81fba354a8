# SPDX-License-Identifier: GPL-2.0
"""rdsctl's alert rules, under Prometheus's own checker."""

import subprocess
import unittest

from rdslab import cache, root
from rdslab.root import Mount

# promtool is too large to be in the root for the sake of one test.
_CHECK = """
mkdir -p lists/partial cache
apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD/cache"
apt="$apt -o APT::Sandbox::User=root -o Acquire::Retries=3"
$apt --error-on=any update
$apt download promtool
dpkg-deb --extract promtool_*.deb .
usr/bin/promtool check rules --lint-fatal /src/alerts.yml
usr/bin/promtool test rules /src/alerts_test.yml
"""


class AlertRules(unittest.TestCase):
    def test_each_fires_for_its_outage_alone(self) -> None:
        with cache.scratch() as work:
            rules = Mount(cache.CHECKOUT / "tools/rdsctl/prometheus", "/src")
            mounts = [rules, Mount(work, "/out", writable=True)]
            command = root.ensure().command(["sh", "-ec", _CHECK], mounts, cwd="/out", network=True)
            result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
