// Clocks the Verilated matrix unit and plays its streams. streams.py is the other end of the pipe.
//
// Simulated time stands still between requests, and a request that is not the last of its job
// returns while there is still input for all that the unit can look ahead to. So the cycle count
// is that of one unbroken stream, though only a batch is ever in memory.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "Vtop.h"
#include "verilated.h"

namespace {

constexpr size_t kCommandsAhead = 4;

struct Request {
  uint32_t ends_job;
  uint32_t stall_percent;
  uint32_t patience;  // Cycles without a transfer after which the unit counts as stuck.
  uint32_t beats[4];
};

struct Reply {
  uint64_t cycles;
  uint32_t stuck;
  uint32_t errors;
  uint64_t result_bytes;
};

void read_exactly(void* to, size_t bytes) {
  if (bytes && std::fread(to, bytes, 1, stdin) != 1) std::exit(0);  // The host has gone.
}

// An AXI4-Stream source. A beat is its data, then one byte for TLAST.
class Source {
 public:
  Source(void* data, size_t data_bytes, CData& last, CData& valid, const CData& ready)
      : data_(data), size_(data_bytes + 1), last_(last), valid_(valid), ready_(ready) {
    valid_ = 0;
  }

  size_t waiting() const { return (queue_.size() - next_) / size_; }

  void refill(size_t beats) {
    queue_.erase(queue_.begin(), queue_.begin() + next_);
    next_ = 0;
    const size_t kept = queue_.size();
    queue_.resize(kept + beats * size_);
    read_exactly(queue_.data() + kept, beats * size_);
  }

  // Before the clock edge. A beat on offer stays on offer until it is taken.
  void offer(bool stall) {
    if (offering_) return;
    valid_ = offering_ = !stall && next_ < queue_.size();
    if (!offering_) return;
    std::memcpy(data_, &queue_[next_], size_ - 1);
    last_ = queue_[next_ + size_ - 1];
  }

  bool transfer() {
    if (!(offering_ && ready_)) return false;
    offering_ = false;
    next_ += size_;
    return true;
  }

 private:
  void* data_;
  size_t size_;
  CData &last_, &valid_;
  const CData& ready_;
  std::vector<uint8_t> queue_;
  size_t next_ = 0;
  bool offering_ = false;
};

}  // namespace

#define SOURCE(port, bytes) \
  Source(&top.port##_tdata, bytes, top.port##_tlast, top.port##_tvalid, top.port##_tready)

int main() {
  VerilatedContext context;
  context.randReset(2);
  context.randSeed(1);
  Vtop top(&context);
  Source sources[] = {SOURCE(s_axis_cmd, 4), SOURCE(s_axis_w, 2 * COLS), SOURCE(s_axis_a, 2 * ROWS),
                      SOURCE(s_axis_c, 4 * COLS)};
  const auto set_clock = [&](int level) {
    top.aclk = level;
    top.eval();
  };

  top.aresetn = 0;
  set_clock(0);
  set_clock(1);
  top.aresetn = 1;

  std::minstd_rand dice;
  std::vector<uint8_t> results;
  for (;;) {
    Request request;
    read_exactly(&request, sizeof request);
    for (int n = 0; n < 4; n++) sources[n].refill(request.beats[n]);
    const auto stall = [&] { return request.stall_percent && dice() % 100 < request.stall_percent; };
    const auto finished = [&] {
      const size_t commands = sources[0].waiting();
      return request.ends_job ? commands == 0 && top.idle : commands < kCommandsAhead;
    };

    Reply reply = {};
    results.clear();
    uint32_t quiet = 0;
    for (; !finished() && !reply.stuck; reply.cycles++) {
      for (Source& source : sources) source.offer(stall());
      top.m_axis_y_tready = !stall();
      set_clock(0);

      bool moved = top.m_axis_y_tvalid && top.m_axis_y_tready;
      if (moved) {
        const auto* beat = reinterpret_cast<const uint8_t*>(&top.m_axis_y_tdata);
        results.insert(results.end(), beat, beat + 4 * COLS);
      }
      for (Source& source : sources) moved |= source.transfer();
      set_clock(1);

      quiet = moved ? 0 : quiet + 1;
      reply.stuck = quiet > request.patience;
    }

    if (request.ends_job) reply.cycles -= quiet;  // A job ends with its last result.
    reply.errors = top.errors;
    reply.result_bytes = results.size();
    std::fwrite(&reply, sizeof reply, 1, stdout);
    std::fwrite(results.data(), 1, results.size(), stdout);
    std::fflush(stdout);
  }
}
