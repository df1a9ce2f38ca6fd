"""A host that loads TVM-FFI late, and keeps its symbols to itself, still gets a refusal's cause."""

import ctypes
import importlib.util
import sys
from pathlib import Path

(library,) = Path(sys.argv[1]).glob("*.so")
softmax = ctypes.CDLL(library)["__tvm_ffi_softmax"]
result = (ctypes.c_int64 * 2)()
assert softmax(None, None, 0, result) == -1

package = Path(importlib.util.find_spec("tvm_ffi").origin).parent
ffi = ctypes.CDLL(package / "lib/libtvm_ffi.so", ctypes.RTLD_LOCAL)
assert softmax(None, None, 0, result) == -1
raised = ctypes.c_void_p()
ffi.TVMFFIErrorMoveFromRaised(ctypes.byref(raised))
assert raised.value
