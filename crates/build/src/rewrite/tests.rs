use super::*;

fn rewritten(source: &str) -> String {
    host_side(source).unwrap().text.split_whitespace().collect()
}

#[test]
fn a_launch_wraps_exactly_the_expression_that_names_the_kernel() {
    for (before, callee) in [
        ("", "k"),
        ("else", "::ops::k<T,1<<2>"),
        ("if(a>b)", "A<B<C>>::template k<(N>2),N<=4>"),
        ("if(a)", "(*pointer)"),
        ("case 1:", "this->table[i].kernel"),
        ("return", "choose<T>(a,b)"),
    ] {
        let expected = format!("{{{before}(::__tl::configuration(n>>1,dim3(2,2)),{callee}(x,f(y)));}}");
        for launch in ["<<<n >> 1, dim3(2, 2)>>>", "<< <n >> 1, dim3(2, 2) >> >"] {
            let source = format!("{{ {before} {callee}{launch}(x, f(y)); }}");
            assert_eq!(rewritten(&source), expected.replace(' ', ""));
        }
    }
    assert_eq!(
        rewritten("friend S& operator<< <T>(S&, A<B<C<T>>>(x));"),
        "friendS&operator<<<T>(S&,A<B<C<T>>>(x));"
    );
}

#[test]
fn a_launch_with_no_arguments_is_an_error_at_its_line() {
    let error = host_side("# 7 \"a.cu\"\n{\nk<<<1, 1>>>; }").err().unwrap();
    assert!(error.to_string().starts_with("a.cu:8: a launch has the form"), "{error}");
}

#[test]
fn every_parameter_gets_passed_by_a_name() {
    for (parameter, name) in [
        ("const float* __restrict__ x", "x"),
        ("unsigned n = 1 << 4", "n"),
        ("const ::ns::Pair<A, B> pair", "pair"),
        ("typename T::template Of<U>::type value", "value"),
        ("float (*rows)[N]", "rows"),
        ("T (*op)(T a, T b)", "op"),
        ("struct Node nodes[]", "nodes"),
        ("[[maybe_unused]] decltype(a + b) sum", "sum"),
        ("const std::size_t", "__twinlane_parameter0"),
        ("unsigned long", "__twinlane_parameter0"),
        ("T* const", "__twinlane_parameter0"),
        ("float (*)[N]", "__twinlane_parameter0"),
    ] {
        let stub = rewritten(&format!("__global__ void k({parameter}, int last) {{ body; }}"));
        let passed: Vec<_> =
            stub.split("addressof(").skip(1).filter_map(|rest| rest.split(')').next()).collect();
        assert_eq!(passed, [name, "last"], "{parameter}");
    }
}

#[test]
fn only_the_bodies_that_host_code_cannot_need_are_removed() {
    for (source, keeps_body) in [
        ("__device__ A::A(int x) : a{x}, b(x) { body; }", false),
        ("struct A { __device__ A(int x) : a{__popc(body)} { body; } };", false),
        ("__device__ A& operator=(const A&) { body; }", false),
        ("__device__ bool operator()(int) const { body; }", false),
        ("template <int N = 2> __device__ enable_if_t<N == 2 && (N < 3), int> f() { body; }", false),
        ("void f() { auto g = [=] __device__ (int i) { body; }; }", false),
        ("__device__ __host__ int f() { body; }", true),
        ("constexpr __device__ int f() { body; }", true),
        ("__device__ int f(); int g() { body; }", true),
        ("__device__ int table[] = { body };", true),
    ] {
        let text = rewritten(source);
        assert_eq!(text.contains("body"), keeps_body, "{source}");
        assert!(MARKS.iter().all(|mark| !text.contains(mark)), "{text}");
    }
}

#[test]
fn lines_stay_where_they_were() {
    let source =
        "__global__ void k() {\n#pragma unroll\n# 30 \"b.h\"\nx;\n}\nvoid f() { k<<<1,\n2>>>(\n); }\nlast";
    let text = host_side(source).unwrap().text;
    assert_eq!(
        lex::location(&text, text.find("last").unwrap()),
        lex::location(source, source.find("last").unwrap())
    );
    assert!(!text.contains("pragma"));
}

#[test]
fn variables_get_their_device_symbols() {
    let source = "__constant__ float a[4] = {1, 2}, *b; extern __device__ int declared; __device__ int f();
        namespace x::y { static __device__ Pair<A, B> c; extern \"C\" { __device__ int (*d)(int) = f; } }";
    let symbols: Vec<_> =
        host_side(source).unwrap().variables.into_iter().map(|variable| variable.symbol).collect();
    assert_eq!(symbols, ["a", "b", "_ZN1x1y1cE", "d"]);
}
