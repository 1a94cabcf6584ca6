"""AscendSiP's routines, under their own names in lower case.

NumPy's strides stand for increments, leading dimensions and order, and no dtype is converted. What AscendSiP updates
in place is updated in place and returned.
"""

from nputwin.sip.arguments import SipError
from nputwin.sip.batched import (
    cgemm_batched,
    cgemv_batched,
    cmatinv_batched,
    hcgemm_batched,
    hcgemv_batched,
    hcmatinv_batched,
    hsmatinv_batched,
    interp_with_coeff,
    smatinv_batched,
)
from nputwin.sip.matrices import cgemm, cgemv, cgerc, ctrmv, ssyr, ssyr2, strmm, strmv
from nputwin.sip.signals import convolve, interpolation_by_sinc, kaiser_window, swap_last2_axes
from nputwin.sip.transforms import FftPlan, fft_c2c, fft_c2c_separated, fft_c2r, fft_r2c, fft_shift, ifft_shift, istft
from nputwin.sip.vectors import (
    caxpy,
    ccopy,
    cdotc,
    cdotu,
    colwise_mul,
    complex_mat_dot,
    cscal,
    csrot,
    csscal,
    cswap,
    icamax,
    isamax,
    mul,
    sasum,
    scasum,
    scnrm2,
    scopy,
    sdot,
    snrm2,
    sscal,
    sswap,
)

__all__ = [
    "FftPlan", "SipError", "caxpy", "ccopy", "cdotc", "cdotu", "cgemm", "cgemm_batched", "cgemv", "cgemv_batched",
    "cgerc", "cmatinv_batched", "colwise_mul", "complex_mat_dot", "convolve", "cscal", "csrot", "csscal", "cswap",
    "ctrmv", "fft_c2c", "fft_c2c_separated", "fft_c2r", "fft_r2c", "fft_shift", "hcgemm_batched", "hcgemv_batched",
    "hcmatinv_batched", "hsmatinv_batched", "icamax", "ifft_shift", "interp_with_coeff", "interpolation_by_sinc",
    "isamax", "istft", "kaiser_window", "mul", "sasum", "scasum", "scnrm2", "scopy", "sdot", "smatinv_batched", "snrm2",
    "sscal", "sswap", "ssyr", "ssyr2", "strmm", "strmv", "swap_last2_axes",
]  # fmt: skip
