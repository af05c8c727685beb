"""Every threshold in Python that only affects speed, with its reason. No result depends on one.

The kernels have theirs in `ffi/cpu/tuning.h` and `ffi/cuda/tuning.h`.
"""

# Kernels or XLA.

# Up to here a kernel call costs more than the pooling, and keeps XLA from compiling a loop whole.
MAX_TINY_ELEMENTS = 1024
# A GPU reads a fused window's elements once for each window that holds them.
MAX_FUSED_OVERLAP = 9
# How far back the survey looks: enough to pass a batch norm and an activation.
MAX_OPERATIONS_SURVEYED = 100

# What the CPU's kernels are given.

# XLA takes fewer elements through their prologue itself, and may then fuse the whole pool.
MIN_PROLOGUE_ELEMENTS = 1 << 16
# A vector of float32 on AVX-512.
MIN_PROLOGUE_CHANNELS = 16
# Of the input's elements. More terms would cost as much to write as the prologue's result.
MAX_TERM_SHARE = 1 / 4

# A rolling mean keeps a window for each lane of a vector, so longer ones are two plain sums.
MAX_ROLLED_WINDOW = 1 << 14

# Pools that are composed from others.

# With fewer, the many small operations of a padding mode's strips cost more than a padded copy.
MIN_ELEMENTS_FOR_STRIPS = 1 << 20
# The share of an axis that the strips at both of its ends may take together.
MAX_STRIP_SHARE = 1 / 3
# The share of a device's block that its ends may take, for them to be pooled apart from it.
MAX_BORDER_SHARE = 1 / 2
# Up to here, repeated multiplication is as accurate as `pow`, and faster.
MAX_MULTIPLIED_EXPONENT = 16
# Enough for a norm with p = 6. More would cost more than carrying a scale with each sum.
MAX_MAGNITUDE_TIERS = 9

# The forms of the XLA path.

# 3x3x3. More slices are slow to compile.
MAX_UNROLLED_TAPS = 27
# The same for winners on an accelerator. Beyond 3x3, a pass for each axis compiles faster.
MAX_SLICED_TAPS = 9
# How many windows an element visits in one pass over an axis. XLA fuses the table of them away.
VISITS_AT_ONCE = 16
# Up to here, overlapping windows take one pass and no temporary memory, as in `lax`. Larger ones
# take a pass for each axis, at the sum of their sides rather than the product.
MAX_JOINT_TAPS = 255
# In elements. Slices need a padded copy, and `reduce_window` does not.
MAX_PADDED_COPY = 1 << 16
# A table that lists each element more often would take too many times the array's memory.
MAX_GATHERED_WINDOWS = 8
# Up to here, the weighted taps of an axis are one fusion. More are a loop, with several in a step.
MAX_FOLDED_TAPS = 16
TAPS_IN_A_LOOP_STEP = 8
# 5x5 and 3x3x3. A larger sorting network takes seconds to compile.
MAX_SORTED_TAPS = 27
# A footprint's extremum is composed from up to this many boxes. Each is a call in the program.
MAX_FOOTPRINT_BOXES = 32
# RoI align gathers up to this many samples along each side of a bin. More go into a matrix.
MAX_GATHERED_RATIO = 8
# How many boxes share one product with those matrices, on a CPU.
BOXES_AT_ONCE = 16
# Elsewhere each product is a pass over the image, so it takes as many as this many elements hold.
MAX_BOX_PRODUCT = 1 << 27
# How many samples of a bin an accelerator gathers in one pass over the result.
SAMPLES_AT_ONCE = 4
# A window with more taps than this, most of them padding, is not walked: that takes its length for
# each result, where gathering takes the length of the axis at most.
MAX_WALKED_PADDING = 256
