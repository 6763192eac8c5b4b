//! Runs a table of forms in one kernel, and compares the results with NVIDIA's.

use std::fmt::Write;

use twinlane::Grid;

use super::form::{self, Form, Operand, SLOT_BYTES, Space};
use crate::portability::nvidia::Stored;
use crate::support::Rig;
use crate::support::random::Rng;

/// The threads of the one block. Each has its own inputs.
const ROWS: usize = 192;
const DYNAMIC_SHARED_BYTES: usize = 48;
const FAULTS_SHOWN_PER_FORM: usize = 3;

/// Each operand has a column of slots, one for each thread.
const HEADER: &str = r#"
    typedef unsigned short h; typedef unsigned r; typedef unsigned long long l; typedef float f; typedef double d;
    #define SLOT(column) (slots + (column) * ROWS + threadIdx.x)
    extern "C" __global__ __launch_bounds__(ROWS) void forms(uint4* slots) {
        __shared__ uint4 rows[ROWS];
        uint4* const row = rows + threadIdx.x;
"#;

impl Form {
    fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.outputs.iter().chain(&self.inputs)
    }

    /// The statement, with its operands from the column `first` on.
    fn source(&self, first: usize) -> String {
        let (mut before, mut after) = (String::new(), String::new());
        let mut operands = Vec::new();
        for (index, operand) in self.operands().enumerate() {
            let slot = format!("SLOT({})", first + index);
            let constraint = operand.number.constraint;
            let direction = if index < self.outputs.len() { "=" } else { "" };
            operands.push(match operand.space {
                None => format!(r#""{direction}{constraint}"(*({constraint}*){slot})"#),
                Some(Space::Global) => format!(r#""l"({slot})"#),
                Some(Space::Generic) => r#""l"(row)"#.into(),
                Some(Space::Shared) => r#""r"(r(__cvta_generic_to_shared(row)))"#.into(),
            });
            if operand.space.is_some_and(|space| space != Space::Global) {
                before = format!("*row = *{slot}; __syncthreads();");
                after = format!("__syncthreads(); *{slot} = *row;");
            }
        }
        let (outputs, inputs) = operands.split_at(self.outputs.len());
        let [outputs, inputs] = [outputs.join(", "), inputs.join(", ")];
        format!(r#"{before} asm volatile("{}" : {outputs} : {inputs} : "memory"); {after}"#, self.ptx)
    }

    /// The columns of this form.
    fn slots(&self) -> Vec<u128> {
        let mut rng = Rng(self.ptx.bytes().map(u64::from).sum());
        let mut slots = vec![0; self.outputs.len() * ROWS];
        for (index, &Operand { space, range, number }) in self.inputs.iter().enumerate() {
            let position = (self.inputs.len() > 1).then_some(index);
            let count = if space.is_some() { SLOT_BYTES / number.bytes() } else { 1 };
            for row in 0..ROWS {
                let shifted = |at: usize| {
                    let input = number.input(range, &mut rng, row + at * ROWS, position);
                    u128::from(input) << (8 * at * number.bytes())
                };
                slots.push((0..count).map(shifted).sum());
            }
        }
        slots
    }

    /// Each operand that the form may write, with its index and its number of words.
    fn results(&self) -> impl Iterator<Item = (usize, &Operand, usize)> {
        let only_loads = self.ptx.starts_with("ld");
        self.operands().enumerate().filter_map(move |(index, operand)| match operand.space {
            Some(_) => (!only_loads).then_some((index, operand, SLOT_BYTES / 4)),
            None => {
                (index < self.outputs.len()).then_some((index, operand, operand.number.bytes().div_ceil(4)))
            }
        })
    }
}

pub fn check(table: &str, stored: &Stored) {
    let forms = form::parse(table);
    let mut source = format!("#define ROWS {ROWS}\n{HEADER}");
    let mut inputs = Vec::new();
    let mut first_slots = Vec::new();
    for form in &forms {
        first_slots.push(inputs.len());
        writeln!(source, "{}", form.source(inputs.len() / ROWS)).unwrap();
        inputs.extend(form.slots());
    }
    let slots = run(&(source + "}"), &inputs);

    let mut found = Vec::new();
    for (form, first) in forms.iter().zip(&first_slots) {
        for (column, _, words) in form.results() {
            for slot in &slots[first + column * ROWS..][..ROWS] {
                found.extend((0..words).map(|word| (slot >> (32 * word)) as u32));
            }
        }
    }
    let mut expected = stored.expected_for(&found).into_iter();

    let mut report = String::new();
    for (form, first) in forms.iter().zip(&first_slots) {
        let mut faults = Vec::new();
        for (column, operand, words) in form.results() {
            for row in 0..ROWS {
                let found = slots[first + column * ROWS + row];
                let expected =
                    (0..words).map(|word| u128::from(expected.next().unwrap()) << (32 * word)).sum();
                let is_register = operand.space.is_none();
                if found != expected
                    && !(is_register && operand.number.agrees(found as u64, expected as u64, form.error))
                {
                    let columns = form.outputs.len()..form.operands().count();
                    let given: Vec<_> = columns.map(|column| inputs[first + column * ROWS + row]).collect();
                    faults.push(format!(
                        "thread {row}, {given:x?}: %{column} is {found:#x}, not {expected:#x}"
                    ));
                }
            }
        }
        if !faults.is_empty() {
            let shown = faults[..faults.len().min(FAULTS_SHOWN_PER_FORM)].join("\n    ");
            writeln!(report, "`{}` has {} wrong results:\n    {shown}", form.ptx, faults.len()).unwrap();
        }
    }
    assert!(report.is_empty(), "{report}");
}

fn run(source: &str, slots: &[u128]) -> Vec<u128> {
    let rig = Rig::new();
    let module = rig.gpu().compile(source).unwrap_or_else(|error| panic!("{error}"));
    let stream = rig.gpu().current_stream();
    let mut words = stream.upload::<u32>(bytemuck::cast_slice(slots)).unwrap();
    let grid = Grid::blocks(1, 1, 1).threads(ROWS, 1, 1).shared_memory(DYNAMIC_SHARED_BYTES);
    // SAFETY: each thread touches only its own slots.
    unsafe { stream.launch(&module.kernel("forms").unwrap(), grid, (&mut words,)) }.unwrap();
    let words = stream.download(&words).unwrap();
    words
        .chunks(SLOT_BYTES / 4)
        .map(|slot| bytemuck::pod_read_unaligned(bytemuck::cast_slice(slot)))
        .collect()
}
