//! The forms that kernels, parameters and variables take, and what the compiler says about them.

use std::sync::LazyLock;

use twinlane_backend::ErrorKind;

use super::*;

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let source = r#"
struct __align__(32) Wide { double d; char c; float4 v; };
KERNEL by_value(char a, Wide w, short, float2 f, const int& r, double* __restrict__ out, int unused = 1 << 2) {
    *out = a + w.d + w.c + w.v.w + f.y + r + (size_t)&w % 32;
}
namespace ops {
template <class T, int N> __global__ void __launch_bounds__(N) fill(T* out) { out[threadIdx.x] = N; }
template __global__ void fill<short, 2>(short*);
extern "C" __global__ void plain(int* out) { *out = 1; }
static __global__ void hidden(int* out) { *out = 2; }
}
template <class... A> __global__ void total(int* out, A... parts) { *out = (parts + ...); }
__global__ void twice(int* out);
__global__ void twice(int* out) { *out = sizeof(R"x(}" __global__ )x") + 1'0; }
__global__ void twice(float* out) { *out = 4; }
__device__ int counter = 5;
static __constant__ int step;
KERNEL count(int* out) { *out = counter += step; }
__device__ inline int unused() { int lane; asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane)); return lane; }
struct Shape { virtual __device__ int sides() = 0; virtual __device__ ~Shape() {} };
struct Square : Shape { __device__ int sides() override { return 4; } };
KERNEL virtuals(int* out) { Shape* s = new Square; asm volatile("" ::: "memory"); *out = s->sides(); delete s; }
"#;
    let options = CompileOptions::new().instantiate("ops::fill<int, 3>").instantiate("total<int, char>");
    compile_with(source, "sim", &options).unwrap()
});

fn module() -> Module {
    Module::load(&PROGRAM.image).unwrap()
}

#[test]
fn every_form_of_kernel_is_found_and_runs() {
    let module = module();
    assert_eq!(block(&module, "_ZN3ops4fillIiLi3EEEvPT_", 3), Ok(vec![3; 3]));
    assert_eq!(block(&module, "_ZN3ops4fillIsLi2EEEvPT_", 2), Ok(vec![2i16; 2]));
    assert_eq!(block(&module, "plain", 1), Ok(vec![1]));
    assert_eq!(block(&module, "_ZN3opsL6hiddenEPi", 1), Ok(vec![2]));
    assert_eq!(block(&module, "_Z5twicePi", 1), Ok(vec![25]));
    assert_eq!(block(&module, "_Z5twicePf", 1), Ok(vec![4f32]));
    assert_eq!(block(&module, "virtuals", 1), Ok(vec![4]));
    assert_eq!(module.kernel("_Z5totalIJicEEvPiDpT_").unwrap().parameter_sizes(), [8, 4, 1]);
    assert_eq!(PROGRAM.kernels.as_ref().unwrap().len(), 10);
}

#[test]
fn arguments_arrive_from_unaligned_memory() {
    let kernel = module().kernel("by_value").unwrap();
    assert_eq!(kernel.parameter_sizes(), [1, 32, 2, 8, 8, 8, 4]);
    assert_eq!(kernel.parameter_alignments(), [1, 32, 2, 8, 8, 8, 4]);
    let mut wide = [0u8; 33];
    wide[1..9].copy_from_slice(&20f64.to_ne_bytes());
    wide[9] = 100;
    wide[29..].copy_from_slice(&3000f32.to_ne_bytes());
    let mut out = 0f64;
    let pair = [0f32, 0.5];
    let reference = &40_000i32;
    let result = &raw mut out;
    let values = [
        value(&-1i8),
        wide[1..].as_ptr().cast(),
        value(&0i16),
        value(&pair),
        value(&reference),
        value(&result),
        value(&0),
    ];
    // SAFETY: the values match the parameters.
    unsafe { kernel.run([1; 3], [1; 3], 0, &values) }.unwrap();
    assert_eq!(out, 43_119.5);
}

#[test]
fn each_load_has_its_own_globals() {
    let modules = [module(), module()];
    for (module, step) in modules.iter().zip([1, 10]) {
        let (address, size) = module.global("step").unwrap();
        assert_eq!(size, 4);
        // SAFETY: the variable is an `int`, and no kernel is running.
        unsafe { *(address as *mut i32) = step };
    }
    assert_eq!([0, 1, 0].map(|which| block::<i32>(&modules[which], "count", 1).unwrap()[0]), [6, 15, 7]);
    assert!(PROGRAM.mutable_globals);
}

#[test]
fn constants_and_shared_memory_are_not_mutable_globals() {
    let source =
        "__constant__ int a[2]; __constant__ const int b[] = {1, 2}; const char* const c[] = {\"x\", \"y\"};
        KERNEL k(int* out) { __shared__ int s[2]; s[*out] = a[*out] + b[*out] + *c[*out]; *out = s[0]; }";
    let program = compile(source).unwrap();
    assert!(!program.mutable_globals);
    assert_eq!(program.log, "");
}

#[test]
fn errors_keep_the_users_file_and_line() {
    let source = "KERNEL k(int a,\n int b) {\n extern __shared__ int\n s[];\n missing();\n}";
    let error = compile_with(source, "sim", &CompileOptions::new().file_name("mine.cu")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(error.to_string().contains("mine.cu:5:"), "{error}");
}

#[test]
fn a_damaged_image_is_refused() {
    let mut flipped = PROGRAM.image.clone();
    flipped[100] ^= 1;
    for image in [&[][..], &PROGRAM.image[..4096], &flipped] {
        assert_eq!(Module::load(image).unwrap_err().kind(), ErrorKind::InvalidBinary);
    }
}

#[test]
fn static_shared_memory_ends_at_48_kib() {
    let source = |outside: &str, inside: &str| {
        format!(
            "{outside} KERNEL k(char* out) {{ __shared__ char a[24 << 10]; {inside}
                a[*out] = b[out[1]] = 1; __syncthreads(); *out = a[out[2]] + b[out[3]]; }}"
        )
    };
    let fits = load(&source("", "__shared__ char b[24 << 10];"));
    assert_eq!(fits.kernel("k").unwrap().static_shared_bytes(), 48 << 10);
    for source in [source("", "__shared__ char b[24577];"), source("__shared__ char b[49153];", "")] {
        let error = compile(&source).unwrap_err();
        assert!(error.kind() == ErrorKind::Compile && error.to_string().contains("49153 bytes"), "{error}");
    }
}

#[test]
fn no_constructor_runs_when_a_module_loads() {
    let source =
        |rest: &str| format!("struct Loud {{ int x; Loud() {{ printf(\"ran\"); }} }}; Loud loud; {rest}");
    assert!(load(&source("KERNEL k(int*) {}")).global("loud").is_none());
    let error = compile(&source("KERNEL k(int* out) { *out = loud.x; }")).unwrap_err();
    assert!(error.kind() == ErrorKind::Compile && error.to_string().contains("constructor"), "{error}");

    let empty =
        "struct Quiet { int x; __device__ Quiet() {} __device__ ~Quiet() {} }; __device__ Quiet quiet;
        KERNEL k(int* out) { static Quiet own; *out = ++quiet.x + ++own.x; }";
    assert_eq!(block(&load(empty), "k", 1), Ok(vec![2]));
}
