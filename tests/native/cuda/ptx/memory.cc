#include "ptx/memory.h"

#include <algorithm>
#include <cstring>

namespace ptx {

void Clock::advance(int64_t threads) {
  if (int64_t{end_} + 3 + threads >= kCopyInFlight) throw Fault("too many threads to follow");
  now_ = end_;
  end_ += 3 + threads;
}

Array::Array(std::string name, const void* data, size_t bytes, Role role)
    : name(std::move(name)),
      data(static_cast<char*>(const_cast<void*>(data))),
      bytes(bytes),
      role(role),
      histories(role == Role::kInput ? 0 : bytes) {}

// Calls update(history, first byte, bytes) once for each run of bytes that share a history.
template <class Update>
void Place::update_histories(Update update) const {
  History* const histories = array_->histories.data() + offset_;
  for (int64_t first = 0, end = 0; first < bytes_; first = end) {
    History history = histories[first];
    while (++end < bytes_ && histories[end] == history) continue;
    update(history, first, end - first);
    std::fill(histories + first, histories + end, history);
  }
}

void Place::record_read(const Clock& clock, Clock::Accessor me) const {
  update_histories([&](History& last, int64_t, int64_t) {
    if (last.writer == Clock::kCopyInFlight) fail("a read before cp.async is waited for");
    if (clock.is_forgotten(last.writer)) fail("a read of uninitialised memory");
    if (clock.races(last.writer, me)) {
      fail(me == clock.non_coherent() ? "ld.global.nc of what this launch wrote"
                                      : "a race: read after write");
    }
    last.reader = clock.races(last.reader, me) ? clock.several() : me;
  });
}

void Place::write(const Clock& clock, Clock::Accessor me, const void* value,
                  bool may_repeat) const {
  if (role() == Role::kInput) fail("a write to an input");
  char* const data = array_->data + offset_;
  update_histories([&](History& last, int64_t first, int64_t bytes) {
    if (last.writer == Clock::kCopyInFlight) fail("a write before cp.async is waited for");
    if (last.reader == clock.non_coherent()) fail("a write to what ld.global.nc has read");
    if (clock.races(last.reader, me)) fail("a race: write after read");
    const bool is_second = clock.races(last.writer, me);
    if (is_second && (!may_repeat ||
                      std::memcmp(data + first, static_cast<const char*>(value) + first, bytes))) {
      fail("a race: two writes");
    }
    last.writer = is_second ? clock.several() : me;
  });
  std::memcpy(data, value, bytes_);
}

void Place::set_writer(Clock::Accessor writer) const {
  for (int64_t i = 0; i < bytes_; ++i) array_->histories[offset_ + i].writer = writer;
}

void Place::fail(const char* what) const {
  using std::to_string;
  throw Fault(what + (": " + to_string(bytes_)) + " bytes at " + to_string(int64_t(offset_)) +
              " of " + array_->name + ", which has " + to_string(array_->bytes));
}

void GlobalMemory::declare(std::string name, const void* data, size_t bytes, Role role) {
  if (data) arrays_.emplace_back(std::move(name), data, bytes, role);
}

void GlobalMemory::forget(const void* data) {
  std::erase_if(arrays_, [&](const Array& array) { return array.data == data; });
}

// A stray access is blamed on the nearest array.
Place GlobalMemory::at(uint64_t address, int64_t bytes) {
  const auto distance = [&](const Array& array) {
    const int64_t offset = address - uint64_t(array.data);
    return offset < 0 ? -offset : std::max<int64_t>(0, offset + bytes - array.bytes);
  };
  Array& nearest = *std::ranges::min_element(arrays_, {}, distance);
  return {nearest, address - uint64_t(nearest.data), bytes};
}

void GlobalMemory::fill(void* data, int byte, size_t bytes) {
  clock.advance(1);
  at(uint64_t(data), bytes).write(clock, clock.thread(0), std::string(bytes, byte).data());
}

void GlobalMemory::check_outputs_are_written() {
  for (Array& array : arrays_) {
    if (array.role != Role::kOutput) continue;
    const auto gap = std::ranges::find(array.histories, 0u, &History::writer);
    if (gap == array.histories.end()) continue;
    Place(array, gap - array.histories.begin(), 1).fail("an output that nothing wrote");
  }
}

}  // namespace ptx
