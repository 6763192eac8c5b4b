//! Whole CUDA files on all three compilers: host code never breaks the build, and device code keeps its errors.

use twinlane_compile::CompileOptions;

use crate::compilers::{Tool, for_every_compiler, is_typed, listing};

fn error_of(tool: &Tool, source: &str) -> String {
    tool.try_build(source, CompileOptions::new())
        .map(|program| listing(&program))
        .unwrap_err()
        .to_string()
        .replace('(', ":")
}

fn host_code_of_every_kind_is_left_out(tool: Tool) {
    let source = r#"
        #include <chrono>
        #include <netinet/in.h>
        #include <stdio.h>
        #include <sys/resource.h>
        #include "unistd.h"
        #define max(a, b) ((a) > (b) ? (a) : (b))
        #include <cuda_bf16.h>
        using namespace std::chrono_literals;
        struct mesh;
        struct mesh* mesh_load(FILE* file);
        class Usage { rusage used; public: void sample() { getrusage(RUSAGE_SELF, &used); } };
        template <class Value> struct Named { Value value; Named(const std::string& name); };
        template <class Work> struct Queued { Work work; cudaStream_t stream; cudaPitchedPtr volume; cudaExtent extent; };
        struct Word { __extension__ union { struct { char first, second; } bytes; short all; }; };
        struct Pitch {
            int elements;
            __host__ explicit Pitch(int bytes) : elements(bytes / 2) {}
            __host__ constexpr int twice() const { return 2 * elements; }
            __device__ int offset(int row) const { return row * elements; }
        };
        template <int N> __global__ void never_used() { a_builtin_that_nobody_has(); }
        __device__ int never_called() { return another_one(); }
        __global__ void k(Pitch pitch, const Word* word, int* out) { *out = max(pitch.offset(word->all), pitch.twice()) + sizeof(Queued<int>); }
        int main() { Usage().sample(); k<<<1, ntohs(256)>>>(Pitch(8), nullptr, nullptr); }"#;
    let program = tool.build(source, CompileOptions::new());
    assert_eq!(listing(&program), ["k(Pitch, const Word*, int*)"]);
    assert!(
        program.log.contains("kernel.cu:22: warning: template kernel `never_used` has no instance"),
        "{}",
        program.log
    );
}

fn host_code_that_device_code_seems_to_name_is_left_out(tool: Tool) {
    let source = r#"
        #include <fcntl.h>
        #include <sys/time.h>
        int mode = O_RDONLY;
        static timeval start;
        const int limit = PATH_MAX;
        const double weight = acos(-1.0);
        static_assert(sizeof(timeval) > 1, "");
        double scale(timeval time) { return time.tv_sec; }
        class Clock { timeval began; };
        struct Base {
            Base() { gettimeofday(nullptr, nullptr); }
            typedef suseconds_t Ticks;
            int wide;
            char narrow;
        };
        struct Job : Base { char fits_in_padding; Clock* clock; };
        __device__ int scale(int x) { return 2 * x; }
        __global__ void k(Job* job, int start, int limit) {
            static_assert(sizeof(Job) == 16 && sizeof(Base) == 8, "");
            struct Packed : Base { char more; };
            static_assert(sizeof(Packed) == 8, "the host's constructor lets a derived class use the padding");
            const int weight = 1;
            job->wide = scale(start) + limit * weight;
        }"#;
    assert_eq!(listing(&tool.build(source, CompileOptions::new())), ["k(Job*, int, int)"]);
}

fn a_class_with_host_data_gives_its_constants_and_never_a_wrong_layout(tool: Tool) {
    let classes = "#include <stdio.h>\n#include <vector>
        struct Solver {
            static constexpr int BLOCK = 64;
            struct Step { FILE* log; int count; };
            std::vector<int> history;
            int rounds;
        };
        struct Outer { Solver solver; int after; };
        struct Derived : Solver { int after; };\n";
    let kernel = "__global__ void k(Solver::Step step, Outer*, Derived*) {
        static_assert(sizeof(step) == 16 && Solver::BLOCK == 64, \"\"); }";
    let program = tool.build(&format!("{classes}{kernel}"), CompileOptions::new());
    assert_eq!(listing(&program), ["k(Solver::Step, Outer*, Derived*)"]);
    for kernel in
        ["(Solver* x) { x->rounds++; }", "(Outer* x) { x->after++; }", "(Derived* x) { x->after++; }"]
    {
        let error = error_of(&tool, &format!("{classes}__global__ void k{kernel}"));
        assert!(error.contains("kernel.cu:6") && error.contains("vector"), "{error}");
    }
}

fn errors_in_device_code_are_reported_beside_host_code(tool: Tool) {
    let host = "#include <gsl/gsl_rng.h>\nint main() { gsl_rng_env_setup(); }\n";
    let cases = [
        ("#if 1\n#else\n#endif\n__global__ void k(gsl_rng* rng) {}", ["kernel.cu:6", "<gsl/gsl_rng.h>"]),
        (
            "constexpr int twice(int x) { return 2 * y; }\n__global__ void k(int* x) { *x = twice(1); }",
            ["kernel.cu:3", "y"],
        ),
        ("constexpr int N = 3;\nstatic_assert(N == 4, \"four lanes\");", ["kernel.cu:4", "four lanes"]),
        ("#include \"forgotten.cuh\"", ["kernel.cu:3", "forgotten.cuh"]),
        ("#ifndef BLOCK\n#error define BLOCK\n#endif", ["kernel.cu:4", "define BLOCK"]),
        (
            "template <class> struct Of { int x; };\ntemplate <> struct Of<int> {\nflaot x; };\n__global__ void k(Of<int>) {}",
            ["kernel.cu:5", "flaot"],
        ),
    ];
    for (source, parts) in cases {
        let error = error_of(&tool, &format!("{host}{source}"));
        assert!(parts.iter().all(|part| error.contains(part)), "{source}: {error}");
    }
}

fn a_condition_on_the_compilers_own_macros_takes_the_compilers_branch(tool: Tool) {
    // The device pass does not predict either macro, and every compiler has both.
    let source = "#if __cpp_if_constexpr >= 201606
        __device__ int helper() { return 1; }
        int main() { return missing(); }
        #ifndef __cpp_constexpr
        __global__ void wrong() {}
        #elif 1
        __global__ void right(int* x) { *x = helper(); }
        #endif
        #endif";
    assert_eq!(listing(&tool.build(source, CompileOptions::new())), ["right(int*)"]);
}

fn part_of_a_macros_expansion_keeps_its_meaning(tool: Tool) {
    let source = "constexpr int width = 1;
        #define width (width + 1)
        #define KERNEL(name, ...) \\
            __global__ void name(int* x) { static_assert(width == 2, \"\"); __VA_ARGS__ } \\
            void launch_##name() { name<<<1, 1>>>(nullptr); }
        KERNEL(k,
        #pragma unroll
            for (int i = 0; i < 4; i++) x[i] <<= 1;
        #if 0
            wrong
        #endif
        )
        static_assert(__LINE__ == 13 && width == 2, \"\");";
    assert_eq!(listing(&tool.build(source, CompileOptions::new())), ["k(int*)"]);
}

fn a_member_may_have_the_name_of_its_type(tool: Tool) {
    let source = "struct Size { int n; };
        namespace ops {
        template <int N> struct Sync { int phase[N]; };
        struct Base { __device__ Base(int) {} };
        template <int N> struct Reducer : Base {
            using Base::Base;
            using Sync = Sync<N>;
            Sync sync;
            Size Size;
        };
        }
        __global__ void k(int* y) { *y = sizeof(ops::Reducer<2>(1).Size); }";
    assert_eq!(listing(&tool.build(source, CompileOptions::new())), ["k(int*)"]);
}

fn a_host_compilers_symbols_name_instances(tool: Tool) {
    let source = "
        enum class Mode : char { Sum, Product };
        template <class T> struct Wide { typedef T type; };
        __device__ float add(float a, float b) { return a + b; }
        template <class T> __device__ T negate(T a) { return -a; }
        namespace { struct Tag {}; template <class T, Mode> __global__ void hidden(T*) {} }
        namespace ops { template <long N, bool, unsigned char> static __global__ void local(float4*) {} }
        template <class T> __global__ void fill(T*) {}
        template <class T> __global__ void fill(T*, typename Wide<T>::type) {}
        template <float (*F)(float, float)> __global__ void fold(float* x) { *x = F(*x, 1); }
        template <class T, T (*F)(T)> __global__ void map(T* x) { *x = F(*x); }
        template <class... A> __global__ void pack(A...) {}
        template <class T, class... A> __global__ void rest(T, A...) {}
        static __global__ void plain(int) {}";
    let symbols = [
        ("_ZN12_GLOBAL__N_16hiddenINS_3TagEL4Mode1EEEvPT_", "hidden<Tag, (Mode)1>(Tag*)"),
        ("_ZN3opsL5localILln3ELb1ELh200EEEvP6float4", "ops::local<-3, true, 200>(float4*)"),
        ("_Z4fillIiEvPT_", "fill<int>(int*)"),
        ("_Z4fillIiEvPT_N4WideIS0_E4typeE", "fill<int>(int*, int)"),
        ("_Z4foldIXadL_Z3addffEEEvPf", "fold<&add>(float*)"),
        ("_Z3mapIiXadL_Z6negateIiET_S1_EEEvPS1_", "map<int, &negate<int>>(int*)"),
        ("_Z4packIJicEEvDpT_", "pack<int, char>(int, char)"),
        ("_Z4restIiJEEvT_DpT0_", "rest<int>(int)"),
        ("_ZL5plaini", "plain(int)"),
    ];
    let options =
        symbols.iter().fold(CompileOptions::new(), |options, (symbol, _)| options.instantiate(*symbol));
    let program = tool.build(source, options.instantiate("pack<int, char>"));
    for (symbol, signature) in symbols {
        assert_eq!(program.kernel(symbol).unwrap().unwrap().to_string(), signature);
        assert!(is_typed(&program, symbol), "{}", program.log);
    }
    assert_eq!(listing(&program).len(), symbols.len());
}

for_every_compiler!(
    host_code_of_every_kind_is_left_out,
    host_code_that_device_code_seems_to_name_is_left_out,
    a_class_with_host_data_gives_its_constants_and_never_a_wrong_layout,
    errors_in_device_code_are_reported_beside_host_code,
    a_condition_on_the_compilers_own_macros_takes_the_compilers_branch,
    part_of_a_macros_expansion_keeps_its_meaning,
    a_member_may_have_the_name_of_its_type,
    a_host_compilers_symbols_name_instances
);
