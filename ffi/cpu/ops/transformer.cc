#include "cpu/ops/transformer.h"

#include <algorithm>

namespace jaxpool::cpu {
namespace {

// The bits of what changes no result: 0 in a sum, and otherwise the value that loses to all others.
uint64_t neutral_bits(const Problem& problem) {
  if (!problem.algebra().compares()) return 0;
  const DType dtype = problem.dtype;
  const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
  if (!is_float(dtype)) {
    const uint64_t lowest = dtype == DType::kU8 || dtype == DType::kU16 ? 0 : sign;
    return problem.minimum ? lowest ^ (2 * sign - 1) : lowest;
  }
  const uint64_t highest = dtype == DType::kF64      ? uint64_t{0x7ff} << 52
                           : dtype == DType::kF32    ? 0x7f800000
                           : dtype == DType::kBF16   ? 0x7f80
                           : dtype == DType::kF16    ? 0x7c00
                           : dtype == DType::kF8E5M2 ? 0x7c
                                                     : 0x7e;
  return problem.minimum ? highest : highest | sign;
}

}  // namespace

Transformer::End::End(const Transform& transform, const Dims& padded_shape)
    : PaddedArray(without_margins(padded_shape, transform)) {
  images_per_entry = transform.images_per_entry;
  std::ranges::copy(transform.margins, margins + 1);
  Dims entries = shape;
  if (!transform.has_entry_per_channel) entries[kChannel] = 1;
  entry_pitches = pitches_of(entries);
  entry_pitches[kChannel] = transform.has_entry_per_channel;
}

Transformer::Transformer(const Problem& call, const Problem& planned, const InstructionSet& isa)
    : call_(call), bytes_(size_of(call.dtype)), fill_(neutral_bits(call)) {
  const TransformKernels& kernels = isa.transforms;
  const int offset_bytes = size_of(call.offset_dtype);
  const auto end_of = [&](const Transform& transform, const Dims& shape, bool is_store) {
    End end(transform, shape);
    if (transform.entries == Entries::kFirstValid) {
      end.converter = kernels.tie_settler(bytes_, offset_bytes);
    } else if (transform.prologue.step_count > 0) {
      end.mapper = kernels.prologue, end.converter = kernels.conversion(call.dtype, call.dtype);
    } else if (transform.map == Map::kNone) {
      end.converter = is_store ? kernels.conversion(call.dtype, transform.dtype)
                               : kernels.conversion(transform.dtype, call.dtype);
    } else {
      end.mapper = kernels.map(transform.map, transform.dtype, call.writes_input_shape(), is_store);
      end.converter = kernels.conversion(call.dtype, call.dtype);
    }
    return end;
  };
  if (call.load) source_ = end_of(*call.load, source_shape(planned), false);
  if (call.store) result_ = end_of(*call.store, result_shape(planned), true);
  if (has_prologue(call)) {
    const Prologue& prologue = call.load->prologue;
    const bool pixel = prologue.varies_by_pixel;
    const bool varies[] = {prologue.term_images > 1, pixel, pixel, pixel,
                           prologue.varies_by_channel};
    prologue_ = source_, prologue_.images_per_entry = 1;
    prologue_.entry_period = varies[0] ? prologue.term_images : 0;
    for (int64_t dim = kChannel, pitch = 1; dim >= 0; --dim) {
      prologue_.entry_pitches[dim] =
          varies[dim] ? std::exchange(pitch, pitch * source_.shape[dim]) : 0;
    }
  }
  if (call.load && call.algebra().follows_offsets()) {
    offset_copier_ = kernels.conversion(call.offset_dtype, call.offset_dtype);
  }
}

void Transformer::load(const Section& section, View to, Prefetcher& prefetcher) const {
  const Transform& load = *call_.load;
  const auto [buffer, offsets] = to;
  const Dims pitches = pitches_of(section.shape);
  if (has_prologue(call_)) {
    prologue_.run(source_.mapper,
                  {.from = call_.source,
                   .to = buffer,
                   .entry_data = load.terms,
                   .prologue = &load.prologue,
                   .from_dtype = load.dtype,
                   .to_dtype = call_.dtype,
                   .prefetcher = &prefetcher},
                  section, nullptr, &pitches);
    mask_in_place(source_, load, section, buffer, pitches);
  } else if (load.map == Map::kNone) {
    source_.run(source_.converter, {call_.source, buffer, load.entries, load.entry_data, fill_},
                section, nullptr, &pitches);
  } else {
    source_.run(source_.mapper,
                {.from = call_.source, .to = buffer, .primal = load.primal, .p = load.p}, section,
                nullptr, &pitches);
    mask_in_place(source_, load, section, buffer, pitches);
  }
  if (offset_copier_)
    source_.run(offset_copier_, {call_.offsets, offsets}, section, nullptr, &pitches);
}

void Transformer::store(const Section& section, char* buffer, const Dims& pitches) const {
  const Transform& store = *call_.store;
  if (!buffers_results(call_)) {
    result_.run(result_.converter,
                {call_.result, call_.offsets, store.entries, store.entry_data, fill_}, section,
                nullptr, nullptr);
  } else if (store.map == Map::kNone) {
    result_.run(result_.converter, {buffer, call_.result, store.entries, store.entry_data, fill_},
                section, &pitches, nullptr);
  } else {
    mask_in_place(result_, store, section, buffer, pitches);
    result_.run(result_.mapper,
                {.from = buffer, .to = call_.result, .primal = store.primal, .p = store.p}, section,
                &pitches, nullptr);
  }
}

void Transformer::mask_in_place(const End& end, const Transform& transform, const Section& section,
                                char* buffer, const Dims& pitches) const {
  if (transform.entries != Entries::kMask) return;
  end.run(end.converter, {buffer, buffer, Entries::kMask, transform.entry_data, fill_}, section,
          &pitches, &pitches);
}

void Transformer::load(const Tile& tile, View to, Prefetcher& prefetcher) const {
  const int64_t pitch = pitches_of(tile.source_shape())[0];
  tile.for_each_section(&Tile::Band::sources, [&](int64_t piece, const Section& section) {
    load(section,
         {advanced(to.values, piece * pitch, bytes_),
          advanced(to.offsets, piece * pitch, size_of(call_.offset_dtype))},
         prefetcher);
  });
}

// A section of results less the margins. It may be empty.
Section Transformer::own_part(Section section) const {
  for (int dim = 1; dim < kChannel; ++dim) {
    const int64_t low = result_.margins[dim].low;
    const int64_t stop = lesser(section.first[dim] + section.shape[dim], low + result_.shape[dim]);
    section.first[dim] = greater(section.first[dim], low);
    section.shape[dim] = greater(0, stop - section.first[dim]);
  }
  return section;
}

// Calls visit(band) for bands of an axis outside the tile that together hold every other copy of
// its elements. Only a band that is not repeated can have any; see Tiling.
template <class Visit>
void Transformer::for_each_holder_of_copies(const Tiling& tiling, const Tile& tile, int axis,
                                            Visit visit) const {
  const Margins& margins = result_.margins[axis + 1];
  const Run band = tile.bands[axis].results, elements{band.first - margins.low, band.count};
  const int64_t size = result_.shape[axis + 1], longest = tiling.longest_band(axis);
  const std::pair<int64_t, int64_t> outside[] = {
      {0, lesser(margins.low, band.first)},
      {greater(margins.low + size, band.first + band.count), size + margins.total()}};
  for (auto [at, stop] : outside) {
    while (at < stop) {
      Run holder;
      for (int64_t end = stop; at < end;) {
        const Stretch stretch = stretch_at(margins, size, at, end);
        const Stretch copies = stretch.within(elements);
        at += stretch.count;
        if (copies.count <= 0) continue;
        if (holder.count == 0)
          holder.first = copies.position, end = lesser(stop, copies.position + longest);
        holder.count = lesser(copies.position + copies.count, end) - holder.first;
        at = lesser(at, end);
      }
      if (holder.count > 0) visit(holder);
    }
  }
}

// Adds the terms in the margins of one tile to those elements of another that they are copies of.
void Transformer::fold(const Tile& from, const char* terms, const Tile& to, char* sums) const {
  const Dims from_pitches = pitches_of(from.result_shape());
  const Dims to_pitches = pitches_of(to.result_shape());
  const auto next = [&](int dim, int64_t at, int64_t stop) {
    return stretch_at(result_.margins[dim], result_.shape[dim], at, stop);
  };
  from.for_each_section(&Tile::Band::results, [&](int64_t piece, const Section& section) {
    const Dims corner = to.corner(piece, &Tile::Band::results);
    Dims shape = to.result_shape();
    shape[0] = section.shape[0];
    Patch patch;
    for_each_patch(section, patch, next, [&](const Patch& along) {
      Transfer transfer{
          .from = terms, .to = sums, .first = {piece * from_pitches[0], piece * to_pitches[0]}};
      Transfer::Loop loops[kDims];
      bool is_copy = false;
      for (int dim = 0; dim < kDims; ++dim) {
        const int64_t low = result_.margins[dim].low;
        const Stretch copies = along[dim].within({corner[dim] - low, shape[dim]});
        if (copies.count <= 0) return;
        is_copy |= copies.position != copies.element + low;
        transfer.first.from += (copies.position - section.first[dim]) * from_pitches[dim];
        transfer.first.to += (copies.element + low - corner[dim]) * to_pitches[dim];
        loops[dim] = {copies.count, {from_pitches[dim], copies.step * to_pitches[dim]}};
      }
      if (is_copy) run_loops(bytes_ == 8 ? add<double> : add<float>, transfer, loops);
    });
  });
}

// A tile owns its elements that lie in no margin, and collects the gradients of all their copies.
void Transformer::produce_stored(const Tiling& tiling, const Tile& tile,
                                 const Reducing& reduce) const {
  const Dims shape = tile.result_shape(), pitches = pitches_of(shape);
  if (volume(own_part({tile.corner(0, &Tile::Band::results), shape}).shape) == 0) return;
  TaskScratch scratch;
  if (buffers_results(call_)) scratch.claim(volume(shape) * bytes_);
  Dims largest = shape;
  for (int a = 0; a < kMaxAxes; ++a) largest[a + 1] = tiling.longest_band(a);
  const int64_t terms_at = scratch.claim(folds(call_) ? volume(largest) * bytes_ : 0);
  char* sums = buffers_results(call_) ? scratch.data() : nullptr;
  reduce(tile, sums);

  if (folds(call_)) {
    fold(tile, sums, tile, sums);
    const auto visit_others = [&](const auto& self, const Tile& other, int axis,
                                  bool has_moved) -> void {
      if (axis == kMaxAxes) {
        if (has_moved) reduce(other, sums + terms_at), fold(other, sums + terms_at, tile, sums);
        return;
      }
      self(self, other, axis + 1, has_moved);
      for_each_holder_of_copies(tiling, tile, axis, [&](Run band) {
        self(self, tiling.with_band(other, axis, band), axis + 1, true);
      });
    };
    visit_others(visit_others, tile, 0, false);
  }

  tile.for_each_section(&Tile::Band::results, [&](int64_t piece, const Section& section) {
    const Section own = own_part(section);
    const int64_t skipped = index_of(own.first, pitches) - index_of(section.first, pitches);
    store(own, advanced(sums, piece * pitches[0] + skipped, bytes_), pitches);
  });
}

}  // namespace jaxpool::cpu
