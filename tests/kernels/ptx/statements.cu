// The ways in which sources write `asm` statements. The answer is the line of the first wrong result, or zero.
#include <cstdint>
#include <cuda_fp16.h>

// Lowered code must not use a name that a source can define.
#define min(a, b) no_such_function
#define at no_such_member
#define T no_such_type

#define CHECK(holds) if (!(holds) && !*out) *out = __LINE__
#define BINARY(name, result, a, b) asm(#name ".s32 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b))

template <int Table> __device__ int logic(int a, int b, int c) {
    int result;
    __asm__ __volatile__("lop3.b32 %0, %1, %2, %3, %4;\n\t" : "=r"(result) : "r"(a), "r"(b), "r"(c), "n"(Table));
    return result;
}

struct Counter {
    int count;
    __device__ void add(int amount) { asm("add.s32 %0, %0, %1;" : "+r"(count) : "r"(amount)); }
};

extern "C" __global__ void answer(int* out) {
    int x = 0, cells[3] = {5, 6, 7}, next = 0;
    BINARY(min, x, -3, 4);
    CHECK(x == -3);
    CHECK(logic<(0xf0 & 0xcc) | 0xaa>(12, 10, 1) == 9);

    // An input is evaluated once, and the statement is one statement. nvcc evaluates an operand with `+` twice.
    if (x < 0) asm volatile("add.s32 %0, %0, %1;" : "+r"(cells[0]) : "r"(next++ ? 20 : 10));
    else next = 9;
    CHECK(cells[0] == 15 && next == 1);

    x = 42;
    asm volatile("" : "+r"(x) :: "memory");
    asm volatile("// only a comment; with a semicolon\n");

    asm(R"({
        .reg .pred %%is_large; /* a comment */
        setp.gt.s32 %%is_large, %1, 40;
        selp.s32 %0, 1, 2, %%is_large;
    })" : "=r"(x) : "r"(x));
    CHECK(x == 1);

    asm("mov.u32 %0, "
#if __CUDA_ARCH__ >= 500
        "11;"
#else
        "12;"
#endif
        : "=r"(x));
    CHECK(x == 11);

    // A register and the carry flag outlive a statement.
    asm volatile("{ .reg .s32 kept;");
    asm volatile("mul.lo.s32 kept, %0, 3;" :: "r"(x));
    asm volatile("mov.s32 %0, kept; }" : "=r"(x));
    CHECK(x == 33);
    uint32_t low, high;
    asm volatile("add.cc.u32 %0, %1, 2;" : "=r"(low) : "r"(~0u));
    asm volatile("addc.u32 %0, 4, 0;" : "=r"(high));
    CHECK(low == 1 && high == 5);

    // A label is repeated when its statement is.
#pragma unroll
    for (int i = 0; i < 2; ++i) asm("{ .reg .pred p; twice: add.s32 %0, %0, 1; setp.eq.s32 p, %0, 34; @p bra twice; }" : "+r"(x));
    CHECK(x == 36);

    __shared__ __align__(8) int shared[4];
    asm volatile("st.shared.v2.b32 [%0 + %1 * 4], {%2, 9};" :: "l"(__cvta_generic_to_shared(shared)), "n"(2), "r"(8) : "memory");
    CHECK(shared[2] == 8 && shared[3] == 9);
    int* pointer;
    asm("add.s64 %0, %1, 8;" : "=l"(pointer) : "l"(shared));
    CHECK(*pointer == 8);

    __half2 pair = __floats2half2_rn(1.5f, -2.0f);
    asm("add.f16x2 %0, %0, %0;" : "+r"(reinterpret_cast<uint32_t&>(pair)));
    CHECK(__low2float(pair) == 3.0f && __high2float(pair) == -4.0f);

    Counter counter = {1};
    [&] { asm("neg.s32 %0, %0;" : "+r"(x)); }();
    counter.add(x);
    CHECK(counter.count == -35);
}
