"""Find a radar echo's delay and bearing with AscendSiP's routines: a matched filter, and then a beamformer."""

import numpy as np

from nputwin import sip

ANTENNAS, SAMPLES, DELAY, BEARING_DEGREES = 16, 1024, 300, 20

bearings = np.arange(-60, 61, 5)
steering = np.exp(1j * np.pi * np.outer(np.arange(ANTENNAS), np.sin(np.radians(bearings)))).astype(np.complex64)
chirp = np.zeros(SAMPLES, np.complex64)
chirp[:128] = np.exp(1j * np.pi * (np.arange(128) - 64) ** 2 / 128)

# What the antennas hear: noise, and an echo that is weaker than it.
heard = np.random.default_rng(0).standard_normal((ANTENNAS, 2 * SAMPLES), np.float32).view(np.complex64)
sip.cgerc(0.7, steering[:, np.searchsorted(bearings, BEARING_DEGREES)], np.roll(chirp, DELAY).conj(), heard)

matched = sip.colwise_mul(sip.fft_c2c(heard).T, sip.fft_c2c(chirp).conj())
compressed = sip.fft_c2c(matched.T, direction="inverse")
beams = sip.cgemm(steering, compressed, alpha=1 / SAMPLES, transa="C")  # the inverse transform is not scaled
beam, delay = divmod(int(sip.icamax(beams.reshape(-1))) - 1, SAMPLES)  # AscendSiP counts from 1
print(f"an echo after {delay} samples, from {bearings[beam]} degrees")
