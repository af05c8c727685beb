// XLA's threads flush subnormal numbers to zero, which would make them tie with it.
#pragma once

#include <cfenv>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace jaxpool::cpu {

// Turns the flushing off while it lives.
class ExactSubnormals {
 public:
#ifdef __SSE__
  ExactSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ & ~0x8040u); }
  ~ExactSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#else
  ExactSubnormals() { std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV); }
  ~ExactSubnormals() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace jaxpool::cpu
