// Threads that wait: at a vote of their block, for the clock, or for another warp.

// The threads from `first` up to `end` return. The others vote twice in each way.
extern "C" __global__ void votes_after_returns(int* out, int first, int end) {
    const int t = threadIdx.x;
    if (first <= t && t < end) return;
    for (int round = 0; round < 2; round++) {
        int* const row = out + 6 * t + 3 * round;
        row[0] = __syncthreads_count(t % (round + 2));
        row[1] = __syncthreads_or(t == 200 + 100 * round) != 0;
        row[2] = __syncthreads_and(t != 300 - 100 * round) != 0;
    }
}

// Reads the clock until `ticks` have passed. Stops early, with a negative result, if the clock goes back.
extern "C" __global__ void wait_for_clock(long long* passed, long long ticks) {
    const long long start = clock64();
    for (long long last = start, now; *passed < ticks; last = now) {
        now = clock64();
        *passed = now < last ? now - last : now - start;
        if (now < last) return;
    }
}

// One thread of each warp takes the lock. A thread gives up in the end, so that a deadlock fails and does not hang.
extern "C" __global__ void lock_by_warp(int* lock, volatile int* count, int max_attempts) {
    if (threadIdx.x % 32) return;
    for (int attempts = 0; atomicCAS(lock, 0, 1);) {
        if (++attempts == max_attempts) return;
    }
    *count += 1;
    __threadfence();
    atomicExch(lock, 0);
}

#define DESCRIBE(name)                                                                                     \
    extern "C" __global__ void __launch_bounds__(300) name(unsigned* out) {                                \
        const unsigned t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);            \
        unsigned* const row = out + 4 * (blockIdx.x * blockDim.x * blockDim.y * blockDim.z + t);           \
        atomicAdd(row, 1);                                                                                 \
        row[1] = threadIdx.x + 1000 * threadIdx.y + 1000000 * threadIdx.z;                                 \
        row[2] = __syncthreads_count(1);                                                                   \
        const unsigned lanes = min(32u, row[2] - t / 32 * 32);                                             \
        row[3] = __shfl_sync(~0u >> (32 - lanes), t, 0);                                                   \
    }
DESCRIBE(describe_threads)
