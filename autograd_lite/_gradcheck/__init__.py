"""Finding faults in derivatives: `gradcheck` and `detect_anomaly`."""

from autograd_lite._gradcheck.anomaly import detect_anomaly
from autograd_lite._gradcheck.check import gradcheck

__all__ = ["detect_anomaly", "gradcheck"]
