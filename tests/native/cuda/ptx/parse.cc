#include "ptx/parse.h"

#include <algorithm>
#include <fstream>
#include <ranges>
#include <set>
#include <sstream>
#include <unordered_map>
#include <utility>

#include "ptx/compute.h"

namespace ptx {
namespace {

using std::string;
using Words = std::vector<string>;

Words split(const string& text, const char* separators) {
  Words words;
  for (size_t at = 0; (at = text.find_first_not_of(separators, at)) != string::npos;) {
    words.push_back(text.substr(at, text.find_first_of(separators, at) - at));
    at += words.back().size();
  }
  return words;
}

int bits_of(const string& type) {
  return type == ".pred" ? 1 : std::stoi(type.substr(type.find_first_of("123456789")));
}

void decode_access(Instruction& in, const string& opcode) {
  static const std::map<string, Space> kSpaces = {{"global", Space::kGlobal},
                                                  {"shared", Space::kShared},
                                                  {"local", Space::kLocal},
                                                  {"param", Space::kParameter}};
  const Words parts = split(opcode, ".");
  const bool is_atomic = opcode == "atom.global.max.u32" || opcode == "red.global.max.u32";
  if (!(is_atomic || parts[0] == "ld" || parts[0] == "st") || !kSpaces.contains(parts.at(1))) {
    throw Fault("unknown opcode");
  }
  in.kind = is_atomic ? in.kAtomicMax : parts[0] == "ld" ? in.kLoad : in.kStore;
  in.space = kSpaces.at(parts[1]);
  in.element_bytes = bits_of(parts.back()) / 8;
  in.is_signed = parts.back()[0] == 's';
  for (size_t i = 2; !is_atomic && i + 1 < parts.size(); ++i) {
    if (parts[i] == "nc") {
      in.is_non_coherent = true;
    } else if (parts[i] == "v2" || parts[i] == "v4") {
      in.elements = parts[i][1] - '0';
    } else {
      throw Fault("unknown opcode");
    }
  }
}

// nvcc leaves loads that nothing needs, such as those of a struct's padding, for ptxas to drop.
void mark_needed_results(Kernel& kernel) {
  std::vector<bool> is_needed(kernel.registers);
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (Instruction& in : kernel.code | std::views::reverse) {
      for (int i = 0; i < in.result_count; ++i) in.needed_results |= is_needed[in.results[i]] << i;
      if (in.result_count > 0 && !in.needed_results && in.kind != in.kAtomicMax) continue;
      const auto [a, b, c, d] = in.operands;
      for (const int index : {a, b, c, d, in.guard, in.address.base, in.copy_source.base}) {
        if (!is_needed[index]) is_needed[index] = has_grown = true;
      }
    }
  }
}

class Parser {
 public:
  explicit Parser(const Source& source) {
    kernel_.file = source.file;
    read_lines(source.declarations, 1);
    read_lines(source.text, source.first_line);
    for (const auto& [index, label] : branches_) kernel_.code[index].target = labels_.at(label);
    mark_needed_results(kernel_);
  }

  Kernel take() { return std::move(kernel_); }

 private:
  struct Name {
    int index, bits;
  };

  void read_lines(const string& text, int first_line) {
    std::istringstream lines(text);
    line_ = first_line;
    for (string line; std::getline(lines, line); ++line_) {
      try {
        for (const string& statement : split(line.substr(0, line.find("//")), ";")) read(statement);
      } catch (const std::exception& error) {
        throw Fault(kernel_.file + ":" + std::to_string(line_) + ": " + error.what() + ": " + line);
      }
    }
  }

  void read(const string& statement) {
    Words words = split(statement, " \t,{}()");
    if (words.empty()) return;
    if (words[0][0] == '.') return read_directive(statement);
    if (words[0].ends_with(':')) {
      labels_[words[0].substr(0, words[0].size() - 1)] = kernel_.code.size();
      return;
    }
    Instruction instruction;
    instruction.line = line_;
    if (words[0][0] == '@') {
      instruction.is_guard_negated = words[0][1] == '!';
      instruction.guard = operand(words[0].substr(1 + instruction.is_guard_negated));
      words.erase(words.begin());
    }
    if (words[0].starts_with("mov.") && words.size() == 4) {
      const bool packs = statement.find('{', statement.find(',')) != string::npos;
      words[0] = (packs ? "pack" : "unpack") + words[0].substr(3);
    }
    decode(instruction, words[0], {words.begin() + 1, words.end()});
    kernel_.code.push_back(instruction);
  }

  void read_directive(const string& statement) {
    static const std::set<string> kIgnored = {".version", ".target", ".address_size", ".visible",
                                              ".entry",   ".pragma", ".minnctapersm"};
    const Words words = split(statement, " \t,{}()[]<>");
    const string& name = words[0];
    if (name == ".param") {
      const bool is_array = words[1] == ".align";
      const int alignment = is_array ? std::stoi(words[2]) : bits_of(words[1]) / 8;
      const int offset = (kernel_.parameter_bytes + alignment - 1) / alignment * alignment;
      kernel_.parameters.push_back({offset, is_array ? std::stoi(words[5]) : alignment});
      kernel_.parameter_bytes = offset + kernel_.parameters.back().bytes;
      variables_[is_array ? words[4] : words.back()] = kVariableBase + offset;
    } else if (name == ".local" && kernel_.local_bytes == 0) {
      variables_[words[4]] = kVariableBase;
      kernel_.local_bytes = std::stoi(words[5]);
    } else if (name == ".extern" && words[1] == ".shared") {
      variables_[words[5]] = kVariableBase;
    } else if (name == ".reg") {
      const auto add = [&](const string& name) {
        names_[name] = {kernel_.registers++, bits_of(words[1])};
      };
      if (statement.find('<') == string::npos) {
        std::for_each(words.begin() + 2, words.end(), add);
      } else {
        for (int i = 0, end = std::stoi(words[3]); i < end; ++i) add(words[2] + std::to_string(i));
      }
    } else if (name == ".maxntid") {
      kernel_.max_threads = std::stoi(words[1]);
    } else if (!kIgnored.contains(name)) {
      throw Fault("unknown directive");
    }
  }

  void decode(Instruction& in, const string& opcode, Words words) {
    if ((in.compute = find_computation(opcode))) {
      if (opcode.starts_with("selp")) in.kind = in.kSelect;
      in.result_count = opcode.starts_with("unpack") ? 2 : 1;
    } else if (opcode == "bra" || opcode == "bra.uni") {
      in.kind = in.kBranch;
      branches_.emplace_back(kernel_.code.size(), words[0]);
      return;
    } else if (opcode == "ret") {
      in.kind = in.kReturn;
    } else if (opcode == "bar.sync" && words == Words{"0"}) {
      in.kind = in.kBarrier;
      kernel_.has_barrier = true;
    } else if (opcode == "cp.async.commit_group") {
      in.kind = in.kCommit;
    } else if (opcode == "cp.async.wait_group") {
      in.kind = in.kWait;
      in.pending_groups = std::stoi(words[0]);
    } else if (opcode == "cp.async.ca.shared.global" || opcode == "cp.async.cg.shared.global") {
      if (words[2] != words.back()) throw Fault("a copy that fills with zeros");
      in.kind = in.kCopy;
      in.space = Space::kShared;
      in.element_bytes = std::stoi(words[2]);
      in.address = address(words[0]);
      in.copy_source = address(words[1]);
      return;
    } else {
      decode_access(in, opcode);
      const auto place = std::ranges::find(words, '[', [](const string& word) { return word[0]; });
      in.result_count = place - words.begin();
      in.address = address(*place);
      words.erase(place);
    }
    for (int i = 0; i < std::ssize(words); ++i) {
      int& slot = i < in.result_count ? in.results.at(i) : in.operands.at(i - in.result_count);
      slot = operand(words[i]);
    }
  }

  int constant(uint64_t value) {
    const auto [place, is_new] = kernel_.constants.emplace(value, kernel_.registers);
    kernel_.registers += is_new;
    return place->second;
  }

  int operand(const string& word) {
    if (const auto found = names_.find(word); found != names_.end()) return found->second.index;
    if (word == "_") return kernel_.registers++;
    if (variables_.contains(word)) return constant(variables_[word]);
    const bool is_float = word.starts_with("0f") || word.starts_with("0d");
    size_t used;
    const uint64_t value = std::stoull(word.substr(2 * is_float), &used, is_float ? 16 : 0);
    if (used + 2 * is_float + word.ends_with('U') != word.size()) throw Fault("unknown operand");
    return constant(value);
  }

  Address address(const string& word) {
    const Words parts = split(word, "[]+");
    return {operand(parts[0]), names_.contains(parts[0]) ? names_[parts[0]].bits : 64,
            parts.size() > 1 ? std::stoll(parts[1]) : 0};
  }

  Kernel kernel_;
  int line_ = 0;
  std::unordered_map<string, Name> names_ = {{"%tid.x", {kThreadIndex, 32}},
                                             {"%ctaid.x", {kBlockIndex, 32}},
                                             {"%ntid.x", {kBlockSize, 32}}};
  std::map<string, int> labels_, variables_;
  std::vector<std::pair<int, string>> branches_;
};

}  // namespace

std::map<string, Source> read_kernels(const std::filesystem::path& file) {
  std::map<string, Source> kernels;
  std::ifstream stream(file);
  string declarations, *text = &declarations;
  int number = 1;
  for (string line; std::getline(stream, line); ++number) {
    if (line.starts_with(".visible .entry") || line.starts_with(".entry")) {
      Source& source = kernels[split(line, " ()").back()] = {file, declarations, number, ""};
      text = &source.text;
    }
    text->append(line).push_back('\n');
  }
  return kernels;
}

Kernel parse(const Source& source) { return Parser(source).take(); }

}  // namespace ptx
