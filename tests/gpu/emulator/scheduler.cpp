// Runs a grid one block at a time, with a fiber for each thread of a kernel that waits for others.
// A warp runs on to the next barrier before another starts, which is the order that shows best
// when a barrier is missing.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Index { unsigned x, y; };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
struct Fiber { jmp_buf place; State state; unsigned long long offered, received; int source; };

const int MOST_THREADS = 256, STACK_BYTES = 1 << 18;
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static void (*kernel)(const long long*);
static const long long* arguments;
static const char* fault;
static int started;

extern "C" { Index threadIdx, blockIdx; }

static void park(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

static void serve() {
  for (;;) {
    park(DONE);
    kernel(arguments);
  }
}

static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

static void start(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static int count(State state, int first, int last) {
  int found = 0;
  for (int thread = first; thread < last; ++thread) found += fibers[thread].state == state;
  return found;
}

static const char* run_warp(int first, int last) {
  for (;;) {
    for (int thread = first; thread < last; ++thread) if (fibers[thread].state == READY) resume(thread);
    const int shuffling = count(AT_SHUFFLE, first, last);
    if (!shuffling) return nullptr;
    if (shuffling != 32) return "only part of a warp reached a shuffle";
    for (int thread = first; thread < last; ++thread) {
      fibers[thread].received = fibers[first + fibers[thread].source].offered;
      fibers[thread].state = READY;
    }
  }
}

static const char* run_block(int threads) {
  for (;;) {
    for (int thread = 0; thread < threads; ++thread) fibers[thread].state = READY;
    for (int first = 0; first < threads; first += 32) {
      if (auto error = run_warp(first, first + 32 < threads ? first + 32 : threads)) return error;
    }
    if (count(DONE, 0, threads) == threads) return nullptr;
    if (count(AT_BARRIER, 0, threads) != threads) return "only part of a block reached a barrier";
  }
}

extern "C" {
void __syncthreads() { park(AT_BARRIER); }

unsigned long long exchange(unsigned long long bits, int source) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = bits;
  fiber.source = source;
  park(AT_SHUFFLE);
  return fiber.received;
}

// These two stand for one instruction each.
unsigned short float_to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

// Code built with -fsanitize=alignment calls this.
void __ubsan_handle_type_mismatch_v1(void*, void*) { fault = "a misaligned access"; }

// Gives null, or what went wrong. Blocks run last to first, so that none can rely on an order.
const char* launch(void (*entry)(const long long*), const long long* given, unsigned width,
                   unsigned height, int threads, bool waits) {
  kernel = entry, arguments = given, fault = nullptr;
  while (waits && started < threads) start(started++);
  for (blockIdx.y = height; blockIdx.y--;) {
    for (blockIdx.x = width; blockIdx.x--;) {
      if (!waits) {
        for (threadIdx.x = threads; threadIdx.x--;) kernel(arguments);
      } else if (auto error = run_block(threads)) {
        started = 0;  // the fibers are stuck inside the kernel
        return error;
      }
    }
  }
  return fault;
}
}
