import os
import socket

# Whichever transport MPI picks, the tests' traffic stays on shared memory or the loopback device.
os.environ.setdefault("UCX_TLS", "self,sm")
os.environ.setdefault("FI_PROVIDER", "tcp")
os.environ.setdefault("FI_TCP_IFACE", socket.if_indextoname(1))
