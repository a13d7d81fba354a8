# SPDX-License-Identifier: GPL-2.0
"""The lint on the direction of the module's imports."""

import tempfile
import unittest
from pathlib import Path

from rdslab import layers


class Layers(unittest.TestCase):
    def refused(self, name, source):
        with tempfile.TemporaryDirectory() as top:
            file = Path(top, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source)
            return [message.split()[-1] for message in layers.violations(Path(top))]

    def test_imports_may_point_down(self):
        source = "use crate::{netns::A, proto::{self, B as C}, stats, sys::net::*};\nuse super::D;"
        self.assertEqual(self.refused("socket/send.rs", source), [])
        self.assertEqual(self.refused("transport/mod.rs", "use crate::sys::rdma::Cq;"), [])

    def test_an_upward_import_is_found_in_each_spelling(self):
        for source in (
            "use crate::connection::Key;",
            "use crate::{\n    proto::A,\n    connection::{\n        Key as K, //\n    },\n};",
            "fn f(key: crate::connection::Key) {}",
            "use super::super::super::connection::Key;",
        ):
            with self.subTest(source):
                self.assertEqual(
                    self.refused("transport/rdma/send.rs", source), ["connection::Key"]
                )

    def test_comments_may_point_anywhere(self):
        self.assertEqual(self.refused("session/mod.rs", "/// See [`crate::socket::Socket`]."), [])

    def test_the_base_layers_stand_alone(self):
        source = "use kernel::prelude::*; use crate::stats;"
        self.assertEqual(self.refused("proto/ring.rs", source), ["kernel::prelude::*", "stats"])
        self.assertEqual(self.refused("sys/lock.rs", source), ["stats"])

    def test_a_leaf_uses_no_upper_layer(self):
        source = "use crate::{proto::A, session::B};"
        self.assertEqual(self.refused("stats.rs", source), ["session::B"])

    def test_nothing_reaches_behind_the_seam(self):
        source = "use crate::{sys::rdma::Qp, transport::{rdma::Link, Link}};"
        self.assertEqual(
            self.refused("connection/mod.rs", source), ["sys::rdma::Qp", "transport::rdma::Link"]
        )
        self.assertEqual(self.refused("socket/regions.rs", source), ["sys::rdma::Qp"])
