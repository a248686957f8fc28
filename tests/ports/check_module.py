"""The Python module wherever it depends on the system. This script needs only NumPy."""

import _thread
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import oarlock
from oarlock._command import main

X = np.random.default_rng(0).standard_normal((1024, 2048), np.float32)


class Module(unittest.TestCase):
    def test_threads_give_the_right_answer(self):
        oarlock.set_num_threads(3)
        self.addCleanup(oarlock.set_num_threads, 1)
        exact = np.exp(X, dtype=np.float64)
        exact /= exact.sum(-1, keepdims=True)
        with ThreadPoolExecutor(2) as callers:
            for result in callers.map(oarlock.softmax, [X, X]):
                np.testing.assert_allclose(result, exact, rtol=2e-6)

    def test_an_error_becomes_an_exception(self):
        with self.assertRaisesRegex(IndexError, "cross_entropy: .*got 5"):
            oarlock.cross_entropy(X[:1, :3], np.array([5]))
        with self.assertRaisesRegex(ValueError, "expected a shared library that loads"):
            oarlock.load_plugin(__file__)

    def test_a_large_result_returns_to_the_cache(self):
        oarlock.clear_cache()
        large = np.broadcast_to(X, (5, *X.shape))  # so that no allocator has it at hand
        oarlock.relu(large)
        self.assertEqual(oarlock.get_cache_bytes(), large.nbytes)
        np.testing.assert_array_equal(oarlock.relu(large), np.maximum(large, 0))

    def test_ctrl_c_stops_a_long_call(self):
        hidden = np.broadcast_to(X[0], (1 << 15, 2048))
        losses = np.full(len(hidden), np.nan, np.float32)
        labels = np.zeros(len(hidden), np.int64)
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.5, _thread.interrupt_main).start()
            oarlock.linear_cross_entropy(hidden, hidden, labels, reduction="none", out=losses)
        self.assertTrue(np.isnan(losses[-1]))

    def test_the_command_checks_an_op(self):
        self.assertEqual(main(["check", "--op", "gelu"]), 0)


if __name__ == "__main__":
    unittest.main()
