//! Writes a kernel from a seed. Each operation has one defined result, so every target must give the same bits.
//! A change to this file needs new stored results.
//!
//! In a pattern, `$i`, `$w`, `$f`, `$d` and `$h` stand for a variable of the type `unsigned`, `u64`, `float`, `double` and
//! `__half`. `$c` is a condition, `$k` a constant and `$s` a few statements.

use crate::support::random::Rng;

const TOP_LEVEL_STATEMENTS: usize = 40;
const MAX_DEPTH: usize = 3;

const ARITHMETIC: &[&str] = &[
    "SET($i, $i + $i * $k);",
    "SET($i, $i - ($i ^ $k));",
    "SET($i, $i / ($i >> 9 | 1) + $i % ($i >> 20 | 1));",
    "SET($i, int($i) / int($i >> 17 | 1) ^ int($i) % 1000);",
    "SET($i, $i << ($i & 31) | $i >> ($i & 31));",
    "SET($i, int($i) >> ($i & 31) ^ $k);",
    "SET($i, min(int($i), int($i)) + max($i, $k));",
    "SET($i, __umulhi($i, $i) + __mulhi($i, $k));",
    "SET($i, __popc($i) + __clz($i) * $k + __ffs($i));",
    "SET($i, __brev($i) ^ __byte_perm($i, $i, $i & 0x7777));",
    "SET($i, __funnelshift_l($i, $i, $i) + __umul24($i, $i));",
    "SET($i, unsigned((signed char)$i * (short)$i) + (unsigned short)$i);",
    "SET($i, __dp4a(int($i), int($i), int($k)) ^ __vaddus4($i, $i));",
    "SET($i, $c ? scatter($i) : ~$i);",
    "SET($i, bits($w) + bits($f) + bits($h));",
    "SET($i, __float2int_rn($f) + __float2uint_rz($f) * $k);",
    "SET($i, __double2int_rz(isnan(d0) ? 0.0 : d0) + __half2int_rn($h) * $k);",
    "SET($w, $w * $w + $i);",
    "SET($w, $w / ($w >> 30 | 1) + u64($i) * $i);",
    "SET($w, $w << ($i & 63) ^ u64((long long)$w >> ($i & 63)));",
    "SET($w, __umul64hi($w, $w) - $w);",
    "SET($f, small($i));",
    "SET($f, __uint_as_float($i & 0xff7fffff));",
    "SET($f, __fadd_rn($f, $f));",
    "SET($f, __fmul_rn($f, $f));",
    "SET($f, __fmaf_rn($f, -$f, $f));",
    "SET($f, __fdiv_rn($f, $f));",
    "SET($f, __fsqrt_rn(fabsf($f)));",
    "SET($f, fminf($f, fmaxf($f, 0.25f)));",
    "SET($f, __fsub_rn(floorf($f), rintf($f)));",
    "SET($f, __ull2float_rn($w >> ($i & 63)));",
    "SET($f, __double2float_rn($d));",
    "SET($f, __half2float($h));",
    "SET($f, __bfloat162float(__hmul(__float2bfloat16_rn($f), __float2bfloat16_rn($f))));",
    "SET($d, __ll2double_rn($w));",
    "SET($d, __dadd_rn($d, $f));",
    "SET($d, __fma_rn($d, $f, -$d));",
    "SET($d, __ddiv_rn($d, small($i)));",
    "SET($d, __dsqrt_rn(fabs($d)));",
    "SET($h, __float2half_rn(small($i)));",
    "SET($h, __float2half_rn($f));",
    "SET($h, __hadd_rn($h, $h));",
    "SET($h, __hmul_rn($h, $h));",
    "SET($h, __hfma($h, __hneg($h), $h));",
    "SET($h, __hmax($h, __habs($h)));",
    "SET($h, __high2half(__hfma2(__halves2half2($h, $h), __halves2half2($h, $h), __half2half2($h))));",
    // Each counter has one operation, whose order does not matter.
    "atomicAdd(counters, $i);",
    "atomicXor(counters + 1, $i);",
    "atomicMax(counters + 2, $i >> 1);",
    "atomicMin((int*)counters + 3, int($i) >> 1);",
    "atomicOr(counters + 4, 1u << ($i & 15));",
    "atomicInc(counters + 5, 1000);",
    "atomicAdd((u64*)(counters + 6), $w);",
    "atomicAdd(sums + ($i & 1), $i);",
    "atomicMax(sums + 2 + ($i & 1), $i);",
];

const BRANCHES: &[&str] = &[
    "if ($c) { $s }",
    "if ($c) { $s } else { $s }",
    "for (unsigned turn = $i & 3; turn; turn--) { $s if ($c) break; $s }",
    "for (unsigned turn = 0; turn < 3; turn++) { if ($c) continue; $s }",
    "switch ($i & 3) { case 0: $s break; case 2: $s default: $s }",
];

/// Every thread that has not returned reaches these together.
const COLLECTIVES: &[&str] = &[
    "{ unsigned from = $i & 31, got = __shfl_sync(live, $i, from); if (live >> from & 1) SET($i, got); }",
    "{ unsigned flip = $k & 31; float got = __shfl_xor_sync(live, $f, flip); if (live >> (lane ^ flip) & 1) SET($f, got); }",
    "{ u64 got = __shfl_up_sync(live, $w, 3, 8); if (lane % 8 < 3 || live >> (lane - 3) & 1) SET($w, got); }",
    "{ __half got = __shfl_down_sync(live, $h, 5); if (lane > 26 || live >> (lane + 5) & 1) SET($h, got); }",
    "{ bool in = $c; unsigned mask = __ballot_sync(live, in); if (in) SET($i, __shfl_sync(mask, $i, __ffs(mask) - 1) + mask); }",
    "SET($i, __ballot_sync(live, $c) + __any_sync(live, $i % 40 == 0) + 2 * __all_sync(live, $i % 40));",
    "SET($i, __match_any_sync(live, $i % 5) ^ $i);",
    "SET($i, __syncthreads_count($c) + $i);",
    "SET($i, 2 * !__syncthreads_or($i % 150 == 0) + $i);",
    "SET($i, 2 * !__syncthreads_and($i % 150) + $i);",
    "slots[threadIdx.x] = $i; __syncthreads(); SET($i, slots[$i % THREADS]); __syncthreads();",
    "((unsigned char*)slots)[threadIdx.x] = $i; __syncthreads(); SET($i, slots[$i % 24] + $i); __syncthreads();",
    "__syncthreads(); SET($i, sums[$i & 3] + $i); __syncthreads();",
    "{ bool leaves = (hash >> 8) % 7 == 0; live = __ballot_sync(live, !leaves); if (leaves) RETURN }",
];

const CONDITIONS: &[&str] = &[
    "$i & 16",
    "$i < $i",
    "int($i) > int($k)",
    "$w >= $w",
    "$f < $f",
    "!($f >= $f)",
    "$d != $d",
    "__hgt($h, $h)",
    "lane < $k % 32",
    "threadIdx.x / 32 == $k % 3",
    "blockIdx.x == 1",
];

pub fn kernel(seed: u64) -> String {
    let mut rng = Rng(seed);
    let mut body = String::new();
    for _ in 0..TOP_LEVEL_STATEMENTS {
        body += &if rng.one_in(4) { one_of(&mut rng, COLLECTIVES, 0) } else { statement(&mut rng, 0) };
        body += "\n";
    }
    format!(
        "extern \"C\" __global__ void kernel_{seed}(unsigned* out, unsigned seed) {{\nBEGIN\n{body}RETURN\n}}\n"
    )
}

fn statement(rng: &mut Rng, depth: usize) -> String {
    let patterns = if depth < MAX_DEPTH && rng.one_in(6) { BRANCHES } else { ARITHMETIC };
    one_of(rng, patterns, depth)
}

fn one_of(rng: &mut Rng, patterns: &[&str], depth: usize) -> String {
    let mut pieces = rng.pick(patterns).split('$');
    let mut text = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (kind, rest) = piece.split_at(1);
        text += &match kind {
            "i" | "f" => format!("{kind}{}", rng.below(4)),
            "w" | "d" | "h" => format!("{kind}{}", rng.below(2)),
            "k" => format!("{}u", rng.draw() as u32 >> rng.below(32)),
            "c" => format!("({})", one_of(rng, CONDITIONS, depth)),
            "s" => (0..rng.within(1..3)).map(|_| statement(rng, depth + 1)).collect(),
            _ => panic!("no pattern may have `${kind}`"),
        };
        text += rest;
    }
    text
}
