"""What the cases and their ranks both know."""

STAGES, MICROBATCHES = 4, 8

SENNIT = "sennit"
GPIPE, ONE_F_ONE_B = "GPipe, even cut", "1F1B, even cut"
BEST_CUT = "1F1B, best cut"
HALF_BANDWIDTH = "sennit, half the bandwidth"
PEAK = "peak"  # of the limit, on the fullest stage
FRESH = "sennit, frozen from the start"

STEPS_AFTER_FREEZING, TIMED_AFTER_FREEZING = 20, 5
