// Clocks 1,024 copies of a netlist, one in each bit of a plane. gates.py is the other end.
//
// It interprets a list of gates, unless COMPILED names a file that has them as straight-line code.

#include <cstdint>
#include <cstring>

namespace {

typedef uint32_t Part __attribute__((vector_size(32), aligned(32)));

// Wide planes spread the cost of interpreting a gate. Narrow ones stay in cache.
#ifdef COMPILED
constexpr int kParts = 1;
#else
constexpr int kParts = 4;
#endif
constexpr int kLanes = 1024, kPlaneLanes = 8 * sizeof(Part) * kParts;

struct Plane {
  Part part[kParts];
};

// In the order of `_KINDS` in gates.py.
#define KINDS(X) X(BUF) X(NOT) X(AND) X(OR) X(XOR) X(NAND) X(NOR) X(XNOR) X(ANDNOT) X(ORNOT)
#define BUF(a, b) (a)
#define NOT(a, b) (~a)
#define AND(a, b) (a & b)
#define OR(a, b) (a | b)
#define XOR(a, b) (a ^ b)
#define NAND(a, b) (~(a & b))
#define NOR(a, b) (~(a | b))
#define XNOR(a, b) (~(a ^ b))
#define ANDNOT(a, b) (a & ~b)
#define ORNOT(a, b) (a | ~b)

#define ENUMERATOR(kind) k##kind,
enum Kind : uint32_t { KINDS(ENUMERATOR) };

struct Gate {
  Kind kind;
  uint32_t y, a, b;
};

// Up to 32 planes in a row, and a word for each cycle and lane that goes into them or comes out.
struct Field {
  uint32_t* words;
  uint32_t plane, bits;
};

// Turns 32 planes of words into 32 planes of bits, or back.
void transpose(Plane* planes) {
  for (int p = 0; p < kParts; p++) {
    uint32_t mask = 0xffff;
#pragma GCC unroll 5
    for (int step = 16; step; step >>= 1, mask ^= mask << step) {
#pragma GCC unroll 32
      for (int n = 0; n < 32; n++) {
        if (n & step) continue;
        Part &low = planes[n].part[p], &high = planes[n + step].part[p];
        const Part swapped = (low >> step ^ high) & mask;
        high ^= swapped;
        low ^= swapped << step;
      }
    }
  }
}

#ifdef COMPILED
#include COMPILED

void evaluate(Plane* planes, const Gate*, int, int turn) { clock(planes->part, turn); }
#else
#define CASE(kind)                                                                    \
  case k##kind:                                                                       \
    _Pragma("GCC unroll 4") for (int p = 0; p < kParts; p++) y[p] = kind(a[p], b[p]); \
    break;

void evaluate(Plane* planes, const Gate* gates, int count, int turn) {
  for (const Gate *gate = gates + turn * count, *end = gate + count; gate != end; gate++) {
    Part* y = planes[gate->y].part;
    const Part *a = planes[gate->a].part, *b = planes[gate->b].part;
    switch (gate->kind) { KINDS(CASE) }
  }
}
#endif

}  // namespace

// `gates` holds two programs of `count` gates, which take turns, starting with number `turn`.
// `planes` holds a set of `size` planes for each `kPlaneLanes` lanes.
extern "C" void run(Plane* planes, int size, const Gate* gates, int count, int turn, int cycles,
                    const Field* fields, int inputs, int outputs) {
  Plane block[32] = {};
  for (int lane = 0; lane < kLanes; lane += kPlaneLanes, planes += size) {
    for (int64_t cycle = 0; cycle < cycles; cycle++) {
      for (const Field* f = fields; f != fields + inputs; f++) {
        std::memcpy(block, f->words + cycle * kLanes + lane, sizeof block);
        transpose(block);
        std::memcpy(planes + f->plane, block, f->bits * sizeof(Plane));
      }
      evaluate(planes, gates, count, (turn ^ cycle) & 1);
      for (const Field* f = fields + inputs; f != fields + inputs + outputs; f++) {
        std::memcpy(block, planes + f->plane, f->bits * sizeof(Plane));
        std::memset(block + f->bits, 0, (32 - f->bits) * sizeof(Plane));
        transpose(block);
        std::memcpy(f->words + cycle * kLanes + lane, block, sizeof block);
      }
    }
  }
}
