#include "ptx/compute.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

namespace ptx {
namespace {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using std::string;

template <class T>
T get(u64 bits) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(u32(bits));
  if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(bits);
  return T(bits);
}

// Single-precision arithmetic gives one NaN only. Signed results extend their sign.
template <class T>
u64 put(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value == value ? std::bit_cast<u32>(value) : 0x7fffffff;
  }
  if constexpr (std::is_same_v<T, double>) return std::bit_cast<u64>(value);
  return u64(value);
}

template <class F, class... Operands, size_t... i>
u64 call(const u64* const* operands, int lane, std::index_sequence<i...>) {
  return put(F{}(get<Operands>(operands[i][lane])...));
}

// F on every lane at once. An F that is slow, or that throws, goes by the lanes that run.
template <bool kByLane, class F, class... Operands>
void apply(Register* registers, const Instruction& instruction, Mask mask) {
  const u64* operands[4];
  for (int i = 0; i < 4; ++i) operands[i] = registers[instruction.operands[i]].lanes;
  const auto value = [&](int lane) {
    return call<F, Operands...>(operands, lane, std::index_sequence_for<Operands...>{});
  };
  Register& result = registers[instruction.results[0]];
  if constexpr (kByLane) {
    for_lanes(mask, [&](int lane) { result.lanes[lane] = value(lane); });
  } else {
    result.assign(mask, value);
  }
}

std::map<string, Instruction::Compute> table;

template <class... Operands, class F>
void define(const string& opcode, F) {
  table[opcode] = apply<false, F, Operands...>;
}
template <class... Operands, class F>
void define_by_lane(const string& opcode, F) {
  table[opcode] = apply<true, F, Operands...>;
}

float from_bf16(u16 bits) { return std::bit_cast<float>(u32{bits} << 16); }
float from_f16(u16 bits) { return std::bit_cast<_Float16>(bits); }
float from_e5m2(uint8_t bits) { return from_f16(bits << 8); }
float from_e4m3(uint8_t bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  const float size =
      exponent ? std::ldexp(8.f + fraction, exponent - 10) : std::ldexp(1.f * fraction, -9);
  return (bits & 127) == 127 ? NAN : bits & 128 ? -size : size;
}
u32 to_f16(float x) { return x == x ? std::bit_cast<u16>(_Float16(x)) : 0x7fff; }
u32 to_bf16(float x) {
  const u32 bits = std::bit_cast<u32>(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

// Calls use(name, comparison) for each one. Unordered ones, which end in u, hold for NaN.
template <bool kIsFloat>
void for_comparisons(auto use) {
  use("eq", [](auto a, auto b) { return a == b; });
  use("ne", [](auto a, auto b) { return (a < b) | (a > b); });
  use("lt", [](auto a, auto b) { return a < b; });
  use("le", [](auto a, auto b) { return a <= b; });
  use("gt", [](auto a, auto b) { return a > b; });
  use("ge", [](auto a, auto b) { return a >= b; });
  if constexpr (kIsFloat) {
    use("equ", [](auto a, auto b) { return !((a < b) | (a > b)); });
    use("neu", [](auto a, auto b) { return !(a == b); });
    use("ltu", [](auto a, auto b) { return !(a >= b); });
    use("leu", [](auto a, auto b) { return !(a > b); });
    use("gtu", [](auto a, auto b) { return !(a <= b); });
    use("geu", [](auto a, auto b) { return !(a < b); });
    use("num", [](auto a, auto b) { return (a == a) & (b == b); });
    use("nan", [](auto a, auto b) { return (a != a) | (b != b); });
  }
}

// Those that only move bits serve every type.
void define_moves(const string& t) {
  define<u64>("mov." + t, [](u64 a) { return a; });
  define<u64, u64, u64>("selp." + t, [](u64 a, u64 b, u64 p) { return p & 1 ? a : b; });
}

template <class T>
void define_integer(const string& t) {
  constexpr u32 kBits = 8 * sizeof(T);
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, u64>;
  using Product =
      std::conditional_t<(kBits < 64), Wide,
                         std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>>;
  define_moves(t);
  define<u64, u64>("add." + t, [](u64 a, u64 b) { return a + b; });
  define<u64, u64>("sub." + t, [](u64 a, u64 b) { return a - b; });
  define<u64>("neg." + t, [](u64 a) { return -a; });
  define<u64, u64>("mul.lo." + t, [](u64 a, u64 b) { return a * b; });
  define<u64, u64, u64>("mad.lo." + t, [](u64 a, u64 b, u64 c) { return a * b + c; });
  define<T, T>("mul.hi." + t, [](T a, T b) { return T(Product(a) * b >> kBits); });
  define<T, T>("mul.wide." + t, [](T a, T b) { return u64(Wide(a)) * u64(Wide(b)); });
  define<T, T>("min." + t, [](T a, T b) { return a < b ? a : b; });
  define<T, T>("max." + t, [](T a, T b) { return a > b ? a : b; });
  define<T, u32>("shr." + t, [](T a, u32 by) {
    return by < kBits ? Wide(a) >> by : std::is_signed_v<T> ? Wide(a) >> 63 : 0;
  });
  define_by_lane<T, T>(
      "div." + t, [](T a, T b) { return b ? T(Product(a) / b) : throw Fault("division by 0"); });
  define_by_lane<T, T>(
      "rem." + t, [](T a, T b) { return b ? T(Product(a) % b) : throw Fault("division by 0"); });
  for_comparisons<false>(
      [&](string name, auto holds) { define<T, T>("setp." + name + "." + t, holds); });
}

template <class T>
void define_bits(const string& t) {
  define_moves(t);
  define<u64, u64>("and." + t, [](u64 a, u64 b) { return a & b; });
  define<u64, u64>("or." + t, [](u64 a, u64 b) { return a | b; });
  define<u64, u64>("xor." + t, [](u64 a, u64 b) { return a ^ b; });
  define<u64>("not." + t, [](u64 a) { return ~a; });
  define<u64, u32>("shl." + t, [](u64 a, u32 by) { return by < 64 ? a << by : 0; });
  define<T, T>("setp.eq." + t, [](T a, T b) { return a == b; });
  define<T, T>("setp.ne." + t, [](T a, T b) { return a != b; });
  define_by_lane<T, T, uint8_t, uint8_t>("bfi." + t, [](T field, T into, u32 at, u32 length) {
    const u64 mask = at < 64 ? (length < 64 ? (u64{1} << length) - 1 : ~u64{0}) << at : 0;
    return (into & ~mask) | (u64{field} << at % 64 & mask);
  });
}

template <class T>
void define_float(const string& t) {
  define_moves(t);
  for (const string rounding : {".", ".rn."}) {
    define<T, T>("add" + rounding + t, [](T a, T b) { return a + b; });
    define<T, T>("sub" + rounding + t, [](T a, T b) { return a - b; });
    define<T, T>("mul" + rounding + t, [](T a, T b) { return a * b; });
  }
  define<T, T, T>("fma.rn." + t, [](T a, T b, T c) { return std::fma(a, b, c); });
  define<T, T>("div.rn." + t, [](T a, T b) { return a / b; });
  define<T>("rcp.rn." + t, [](T a) { return 1 / a; });
  define<T>("neg." + t, [](T a) { return -a; });
  define<T>("abs." + t, [](T a) { return std::abs(a); });
  define_by_lane<T, T>(
      "min." + t, [](T a, T b) { return b != b || a < b || (a == b && std::signbit(a)) ? a : b; });
  define_by_lane<T, T>(
      "max." + t, [](T a, T b) { return b != b || a > b || (a == b && std::signbit(b)) ? a : b; });
  define_by_lane<T>("cvt.rmi." + t + "." + t, [](T a) { return std::floor(a); });
  define_by_lane<T>("cvt.rpi." + t + "." + t, [](T a) { return std::ceil(a); });
  define_by_lane<T>("cvt.rzi.s32." + t, [](T a) {
    return a == a           ? int32_t(std::clamp<double>(a, INT32_MIN, INT32_MAX))
           : sizeof(T) == 8 ? INT32_MIN
                            : 0;
  });
  for_comparisons<true>(
      [&](string name, auto holds) { define<T, T>("setp." + name + "." + t, holds); });
}

// In a pair, the first operand of a conversion goes to the upper half.
template <auto widen, auto narrow>
void define_half(const string& t) {
  define<u16>("cvt.f32." + t, [](u16 a) { return widen(a); });
  define<float>("cvt.rn." + t + ".f32", [](float a) { return narrow(a); });
  define<float, float>("cvt.rn." + t + "x2.f32",
                       [](float a, float b) { return narrow(a) << 16 | narrow(b); });
  define_by_lane<u32, u32, u32>("fma.rn." + t + "x2", [](u32 a, u32 b, u32 c) {
    // Rounding twice is exact for the one use, which multiplies by 1 and adds 0.
    const auto half = [&](int at) {
      return narrow(std::fma(widen(a >> at), widen(b >> at), widen(c >> at))) << at;
    };
    return half(0) | half(16);
  });
  define_by_lane<u32, u32>("max.NaN." + t + "x2", [](u32 a, u32 b) {
    const auto half = [&](int at) {
      const float x = widen(a >> at), y = widen(b >> at);
      return narrow(x == y ? (std::signbit(x) ? y : x) : x > y || x != x ? x : y) << at;
    };
    return half(0) | half(16);
  });
  for_comparisons<true>([&]<class Holds>(string name, Holds) {
    define<u32, u32>("set." + name + ".u32." + t + "x2", [](u32 a, u32 b) {
      return Holds{}(widen(a), widen(b)) * 0xffffu |
             Holds{}(widen(a >> 16), widen(b >> 16)) * 0xffff0000u;
    });
  });
}

void for_integers(auto use) {
  use(int8_t{}, "s8"), use(int16_t{}, "s16"), use(int32_t{}, "s32"), use(int64_t{}, "s64");
  use(uint8_t{}, "u8"), use(u16{}, "u16"), use(u32{}, "u32"), use(u64{}, "u64");
}

// `mov` with braces, which the parser names pack and unpack.
template <class Half>
void define_halves(const string& t) {
  define<Half, Half>("pack." + t, [](u64 low, u64 high) { return low | high << 8 * sizeof(Half); });
  table["unpack." + t] = [](Register* registers, const Instruction& instruction, Mask mask) {
    for_lanes(mask, [&](int lane) {
      const u64 whole = registers[instruction.operands[0]].lanes[lane];
      for (int i : {0, 1})
        registers[instruction.results[i]].lanes[lane] = Half(whole >> 8 * sizeof(Half) * i);
    });
  };
}

void define_all() {
  for_integers([]<class From>(From, string from) {
    if constexpr (sizeof(From) > 1) define_integer<From>(from);
    for_integers([&]<class To>(To, string to) {
      define<From>("cvt." + to + "." + from, [](From a) { return To(a); });
    });
    define<From>("cvt.rn.f32." + from, [](From a) { return float(a); });
    define<From>("cvt.rn.f64." + from, [](From a) { return double(a); });
  });
  define_bits<u16>("b16"), define_bits<u32>("b32"), define_bits<u64>("b64"),
      define_bits<u64>("pred");
  define_halves<u16>("b32"), define_halves<u32>("b64");
  define_float<float>("f32"), define_float<double>("f64");
  define_half<from_f16, to_f16>("f16"), define_half<from_bf16, to_bf16>("bf16");
  define<float>("cvt.f64.f32", [](float a) { return double(a); });
  define<double>("cvt.rn.f32.f64", [](double a) { return float(a); });
  define_by_lane<u16>("cvt.rn.f16x2.e4m3x2",
                      [](u16 a) { return to_f16(from_e4m3(a >> 8)) << 16 | to_f16(from_e4m3(a)); });
  define_by_lane<u16>("cvt.rn.f16x2.e5m2x2",
                      [](u16 a) { return to_f16(from_e5m2(a >> 8)) << 16 | to_f16(from_e5m2(a)); });
  define<u64>("cvta.to.global.u64", [](u64 a) { return a; });
  define<u64>("cvta.local.u64", [](u64 a) { return a + kLocalWindow; });
  define<u64>("cvta.to.local.u64", [](u64 a) { return a - kLocalWindow; });
  define_by_lane<u32>("bfind.shiftamt.u32", [](u32 a) { return a ? std::countl_zero(a) : -1; });
  define_by_lane<u32>("brev.b32", [](u32 a) {
    u32 reversed = 0;
    for (int bit = 0; bit < 32; ++bit) reversed |= (a >> bit & 1) << (31 - bit);
    return reversed;
  });
  define<u32, u32, u32>("prmt.b32", [](u64 a, u64 b, u32 selectors) {
    u64 result = 0;
    for (int i = 0; i < 4; ++i) {
      const u64 selector = selectors >> 4 * i, byte = (a | b << 32) >> 8 * (selector & 7) & 255;
      result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
    }
    return result;
  });
}

}  // namespace

Instruction::Compute find_computation(const string& opcode) {
  if (table.empty()) define_all();
  const auto found = table.find(opcode);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace ptx
