// The memory floor: reads every byte of one array and writes every byte of another, side by side.
#include <cstdint>

using Word = uint64_t __attribute__((vector_size(32), aligned(1)));
constexpr int kStreams = 4, kRun = 8;  // one stream alone leaves a core waiting for memory

extern "C" uint64_t stream(const Word* source, int64_t source_bytes, Word* result,
                           int64_t result_bytes) {
  const int64_t reads = source_bytes / sizeof(Word) / kStreams / kRun * kRun;
  const int64_t writes = result_bytes / sizeof(Word) / kRun * kRun;
  Word mixed[kStreams] = {};
  for (int64_t read = 0, written = 0; read < reads || written < writes;) {
    if (read < reads && read * writes <= written * reads) {
      for (int i = 0; i < kRun; ++i, ++read) {
        for (int s = 0; s < kStreams; ++s) mixed[s] ^= source[s * reads + read];
      }
    } else {
      for (int i = 0; i < kRun; ++i) result[written++] = mixed[0];
    }
  }
  const Word all = mixed[0] ^ mixed[1] ^ mixed[2] ^ mixed[3];
  return all[0] ^ all[1] ^ all[2] ^ all[3];
}
