"""`numpy.fft`, with tensors as the results even if no argument was one."""

import numpy as _np

from autograd_lite._numpy.public import public as _public

fft = _public(_np.fft.fft)
fft2 = _public(_np.fft.fft2)
fftn = _public(_np.fft.fftn)
fftshift = _public(_np.fft.fftshift)
hfft = _public(_np.fft.hfft)
ifft = _public(_np.fft.ifft)
ifft2 = _public(_np.fft.ifft2)
ifftn = _public(_np.fft.ifftn)
ifftshift = _public(_np.fft.ifftshift)
ihfft = _public(_np.fft.ihfft)
irfft = _public(_np.fft.irfft)
irfft2 = _public(_np.fft.irfft2)
irfftn = _public(_np.fft.irfftn)
rfft = _public(_np.fft.rfft)
rfft2 = _public(_np.fft.rfft2)
rfftn = _public(_np.fft.rfftn)
fftfreq = _public(_np.fft.fftfreq)
rfftfreq = _public(_np.fft.rfftfreq)
