/* Runs the threads of a block as fibres. Each thread runs until it must wait, and each warp until
 * it reaches a block-wide barrier. So a kernel that lacks a barrier reads stale data. */
#include "cuda_state.h"

#include <algorithm>
#include <ucontext.h>

namespace sim
{

namespace
{

constexpr unsigned WARP = 32;
constexpr unsigned THREADS = 256;
constexpr size_t STACK_BYTES = 64 << 10;

enum class Waits { nothing, warp, block, ended };

struct Fibre {
    ucontext_t context;
    Waits waits;
    std::vector<char> stack = std::vector<char>(STACK_BYTES);
};

struct Block {
    ucontext_t scheduler;
    std::vector<Fibre> fibres;
    const std::function<void()> *thread;
    unsigned offered[THREADS];
    unsigned shared[THREADS];
    bool is_running;
} block;

void wait_for(Waits what)
{
    if (!block.is_running)
        violation("a kernel uses a barrier, but tests/sim/kernels.h does not run it on fibres");
    block.fibres[thread_index.x].waits = what;
    swapcontext(&block.fibres[thread_index.x].context, &block.scheduler);
}

void fibre_main()
{
    for (;;) {
        (*block.thread)();
        wait_for(Waits::ended);
    }
}

Waits run_warp(unsigned first)
{
    for (;;) {
        for (thread_index.x = first; thread_index.x < first + WARP; thread_index.x++) {
            swapcontext(&block.scheduler, &block.fibres[thread_index.x].context);
            if (block.fibres[thread_index.x].waits != block.fibres[first].waits)
                violation("the threads of a warp do not reach the same barrier");
        }
        if (block.fibres[first].waits != Waits::warp)
            return block.fibres[first].waits;
        std::copy_n(block.offered + first, WARP, block.shared + first);
    }
}

void make_fibres()
{
    block.fibres.resize(THREADS);
    for (Fibre &fibre : block.fibres) {
        getcontext(&fibre.context);
        fibre.context.uc_stack = {fibre.stack.data(), 0, STACK_BYTES};
        makecontext(&fibre.context, fibre_main, 0);
    }
}

} // namespace

void run_cooperating(const std::function<void()> &thread)
{
    if (block.fibres.empty())
        make_fibres();
    if (block_size.x != block.fibres.size())
        violation("only blocks of 256 threads can cooperate");
    block.thread = &thread;
    block.is_running = true;
    for (Waits waits = Waits::block; waits != Waits::ended;) {
        const unsigned start = state().random() % (block_size.x / WARP) * WARP;
        waits = run_warp(start);
        for (unsigned turn = WARP; turn < block_size.x; turn += WARP)
            if (run_warp((start + turn) % block_size.x) != waits)
                violation("the warps of a block do not reach the same barrier");
    }
    block.is_running = false;
}

void await_block()
{
    wait_for(Waits::block);
}

const unsigned *share_in_warp(unsigned mask, unsigned value)
{
    if (mask != 0xFFFFFFFF)
        violation("only whole warps are simulated");
    block.offered[thread_index.x] = value;
    wait_for(Waits::warp);
    return block.shared + size_t{thread_index.x / WARP} * WARP;
}

} // namespace sim
