// The UART and the link, between a serial adapter and two slow, fussy AXI slaves.
//
// Simulated time passes only while the host waits. link_rig.py is the other end of the pipe.
// Arguments: the adapter's baud rate, and the cycles for which it holds bytes bound for the host.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#include "Vtop.h"
#include "uart.h"
#include "verilated.h"
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace {

constexpr uint32_t kBadRegister = 0xbac, kBadBeat = 0x180000;
constexpr uint64_t kSettleCycles = 4096;  // This long after its last transfer, the design is idle.
constexpr uint64_t kPollCycles = CLOCK_HZ / 1000;  // USB hands over bytes once a millisecond.

struct Request {
  uint64_t wait_cycles;
  uint32_t bytes, status, reset, stall_cycles, break_cycles;
};

struct Reply {
  uint64_t cycle, beats_written;
  uint32_t bytes, register_writes;
};

std::minstd_rand dice;

void check(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", otherwise);
  std::exit(1);
}

// A channel from the master, which is kept waiting for a random time and must hold still.
class Sink {
 public:
  template <class Payload>
  Sink(const CData& valid, CData& ready, const Payload& payload)
      : valid_(valid), ready_(ready), payload_(&payload), taken(sizeof payload) {}

  void drive(bool stalled) { ready_ = valid_ && !full && !stalled && dice() % 3 == 0; }

  void observe() {
    if (offered_)
      check(valid_ && !std::memcmp(taken.data(), payload_, taken.size()), "a request changed");
    if (!valid_) return;
    check(!full, "a second request came before the first was answered");
    std::memcpy(taken.data(), payload_, taken.size());
    offered_ = !ready_;
    full = ready_;
  }

  uint32_t address() const {
    uint32_t address = 0;
    std::memcpy(&address, taken.data(), std::min(taken.size(), sizeof address));
    return address;
  }

 private:
  const CData& valid_;
  CData& ready_;
  const void* payload_;
  bool offered_ = false;

 public:
  std::vector<uint8_t> taken;
  bool full = false;
};

// Either bus, a beat at a time.
struct Slave {
  size_t width;
  uint32_t bad_address;
  std::vector<uint8_t> cells;
  Sink ar, aw, w;
  CData &r_valid, &r_ready;
  void* r_payload;
  CData &b_valid, &b_ready, &b_payload;
  std::vector<uint32_t> log = {};  // The address and first word of each write.

  void drive(bool stalled) {
    for (Sink* sink : {&ar, &aw, &w}) sink->drive(stalled);
    r_valid = ar.full && dice() % 2;
    b_valid = aw.full && w.full && dice() % 2;
    if (r_valid) read(ar.address());
    if (b_valid) write(aw.address());
  }

  bool observe() {
    for (Sink* sink : {&ar, &aw, &w}) sink->observe();
    check(r_ready && b_ready, "the link kept a response waiting");
    if (r_valid) ar.full = false;
    if (b_valid) aw.full = w.full = false;
    return r_valid || b_valid;
  }

  unsigned respond(uint32_t address) const {
    check(address % width == 0, "an address was not aligned");
    return address >= cells.size() ? 3 : address == bad_address ? 2 : 0;
  }

  void read(uint32_t address) {
    auto* payload = static_cast<uint8_t*>(r_payload);
    payload[width] = respond(address);
    if (!payload[width]) std::memcpy(payload, &cells[address], width);
  }

  void write(uint32_t address) {
    log.insert(log.end(), {address, w.address()});
    b_payload = respond(address);
    for (size_t n = 0; n < width && !b_payload; n++)
      if (w.taken[width + n / 8] >> n % 8 & 1) cells[address + n] = w.taken[n];
  }
};

#define SINK(port) Sink(top.port##_valid, top.port##_ready, top.port##_payload)
#define SLAVE(bus, width, bad, size)                                                          \
  Slave{width, bad, std::vector<uint8_t>(size), SINK(bus##_ar), SINK(bus##_aw), SINK(bus##_w), \
        top.bus##_r_valid, top.bus##_r_ready, &top.bus##_r_payload,                           \
        top.bus##_b_valid, top.bus##_b_ready, top.bus##_b_payload}

}  // namespace

int main(int, char** arguments) {
  const double baud = std::atof(arguments[1]);
  const uint64_t latency = std::atoll(arguments[2]);
  VerilatedContext context;
  context.randReset(2);
  context.randSeed(1);
  Vtop top(&context);
  Slave memory = SLAVE(memory, BUS_BITS / 8, kBadBeat, MEMORY_BYTES);
  Slave registers = SLAVE(registers, 4, kBadRegister, 4096);
  mxu::UartSender sender(CLOCK_HZ, baud);
  mxu::UartReceiver receiver(CLOCK_HZ, baud);
  std::deque<std::pair<uint64_t, uint8_t>> held;  // Each byte, and when the host can have it.
  uint64_t cycle = 0, active = 0, stalled_until = 0, low_until = 0, beats_written = 0;

  const auto set_clock = [&](int level) {
    top.clk = level;
    top.eval();
  };
  const auto tick = [&] {
    top.rx = sender.clock() && cycle >= low_until;
    memory.drive(cycle < stalled_until);
    registers.drive(cycle < stalled_until);
    set_clock(0);
    const bool answered = memory.observe() | registers.observe();
    set_clock(1);
    if (const auto byte = receiver.clock(top.tx))
      held.emplace_back(((cycle + latency) / kPollCycles + 1) * kPollCycles, *byte);
    check(!receiver.framing_errors(), "a byte had no stop bit");
    if (answered || !sender.idle() || !receiver.idle() || cycle < stalled_until) active = cycle;
  };

  Request request;
  while (std::fread(&request, sizeof request, 1, stdin)) {
    for (uint32_t n = 0; n < request.bytes; n++) sender.push(std::getchar());
    top.status = request.status;
    if (request.stall_cycles) stalled_until = cycle + request.stall_cycles;
    if (request.break_cycles) active = low_until = cycle + request.break_cycles;
    if (request.reset) {
      top.rx = top.rst = 1;
      set_clock(0);
      set_clock(1);
      top.rst = 0;
    }
    const uint64_t end = cycle + request.wait_cycles;
    for (; cycle < end && (held.empty() || held[0].first > cycle); cycle++)
      if (cycle < active + kSettleCycles || !sender.idle()) tick();

    std::vector<uint8_t> bytes;
    for (; !held.empty() && held[0].first <= cycle; held.pop_front())
      bytes.push_back(held[0].second);
    beats_written += memory.log.size() / 2;
    const Reply reply = {cycle, beats_written, uint32_t(bytes.size()),
                         uint32_t(registers.log.size() / 2)};
    std::fwrite(&reply, sizeof reply, 1, stdout);
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
    std::fwrite(registers.log.data(), 4, registers.log.size(), stdout);
    std::fflush(stdout);
    memory.log.clear();
    registers.log.clear();
  }
#if VM_COVERAGE
  context.coveragep()->write(std::getenv("MXU_COVERAGE_FILE"));
#endif
}
