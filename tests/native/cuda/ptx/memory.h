// Arrays that remember who last wrote and read each byte, which is how races are found.
#pragma once

#include "ptx/kernel.h"

namespace ptx {

// Gives each thread a new number, higher than all before, whenever its accesses become ordered
// after earlier ones: at a launch, or for shared memory at a barrier.
class Clock {
 public:
  using Accessor = uint32_t;
  static constexpr Accessor kCopyInFlight = UINT32_MAX;

  void advance(int64_t threads);
  void forget_writes() { birth_ = now_; }

  Accessor several() const { return now_; }
  Accessor non_coherent() const { return now_ + 1; }
  Accessor atomic() const { return now_ + 2; }
  Accessor thread(int64_t index) const { return now_ + 3 + index; }

  bool is_forgotten(Accessor writer) const { return writer < birth_; }
  bool races(Accessor earlier, Accessor me) const { return earlier >= now_ && earlier != me; }

 private:
  Accessor birth_ = 1, now_ = 1, end_ = 1;
};

struct History {
  Clock::Accessor writer = 0, reader = 0;
  bool operator==(const History&) const = default;
};

// Kernels cannot write an input, must write all of an output, and may leave scratch as it is.
enum class Role { kInput, kOutput, kScratch };

struct Array {
  Array(std::string name, const void* data, size_t bytes, Role role);

  std::string name;
  char* data;
  uint64_t bytes;
  Role role;
  std::vector<History> histories;  // none for an input
};

// Some bytes of one array.
class Place {
 public:
  Place(Array& array, uint64_t offset, int64_t bytes)
      : array_(&array), offset_(offset), bytes_(bytes) {
    if (offset > array.bytes || bytes > int64_t(array.bytes - offset)) {
      fail("an access out of bounds");
    }
  }

  Place part(int offset, int bytes) const { return {*array_, offset_ + offset, bytes}; }
  Role role() const { return array_->role; }

  const char* read(const Clock& clock, Clock::Accessor me) const {
    if (role() != Role::kInput) record_read(clock, me);
    return array_->data + offset_;
  }
  // With `may_repeat`, threads may all write the same bits.
  void write(const Clock& clock, Clock::Accessor me, const void* value,
             bool may_repeat = false) const;
  void set_writer(Clock::Accessor writer) const;

  [[noreturn]] void fail(const char* what) const;

 private:
  void record_read(const Clock& clock, Clock::Accessor me) const;
  template <class Update>
  void update_histories(Update update) const;

  Array* array_;
  uint64_t offset_;
  int64_t bytes_;
};

// The host's own memory, but only the arrays of one call.
class GlobalMemory {
 public:
  void declare(std::string name, const void* data, size_t bytes, Role role);
  void forget(const void* data);
  Place at(uint64_t address, int64_t bytes);
  void fill(void* data, int byte, size_t bytes);
  void check_outputs_are_written();

  Clock clock;

 private:
  std::vector<Array> arrays_;
};

}  // namespace ptx
