// cuDNN with no GPU. The real library makes and checks the descriptors. Only the calls that need a
// device are stood in for, by loops that compute what those descriptors say.
#pragma once

#include "cuda/cudnn/api.h"

namespace jaxpool::test {

cudnn::Api cudnn_stand_in();

}  // namespace jaxpool::test
